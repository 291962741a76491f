-- Restarts the TTL and the heartbeat timeout of the lease with token, but not its duration.
-- Returns 1, or 0 if the lease is no longer held.
local function run(key, keyTTL, field, token, ttl, heartbeatTimeout)
  local _, lease = readLeaseField(key, field)
  if not lease or lease.token ~= token then
    return 0
  end
  lease.remainingHeartbeat = tonumber(heartbeatTimeout)
  writeLease(key, keyTTL, field, lease, ttl)
  return 1
end
