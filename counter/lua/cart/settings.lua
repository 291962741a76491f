-- The shared arguments that Cart.encodeSettings adds. lib/expiry describes the last three.
local maxQuantity, maxLines, kind, ttl, boundaries = unpack(ARGV, 1, 5)
