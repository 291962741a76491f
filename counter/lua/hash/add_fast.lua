-- The fast path of hash/add for a handle with bounds or a key expiry.
local min, max, kind, ttl = ARGV[1] + 0, ARGV[2] + 0, ARGV[3], ARGV[4]

local function runFastPath(key, field, delta)
  return tryFastAdd(key, field, delta, call('hget', key, field) or '0', min, max, kind, ttl)
end
