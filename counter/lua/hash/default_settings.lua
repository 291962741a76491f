-- Replaces hash/settings for a handle without bounds or expiry, which then sends no arguments for them.
local min, max, kind, ttl, boundaries = '-9223372036854775808', '9223372036854775807', 'none', '0', ''
