-- The handle's bounds and key expiry.
local min, max, kind, ttl, boundaries = unpack(ARGV, 1, 5)
