-- Rejects a write that exceeds a limit, with the arguments after boundaries. It first sets a
-- missing TTL, because a key that is at its limit and never expires would reject every write.
-- Requires lib/expiry.
local function repairTTLAndReject(key, kind, ttl, boundaries, ...)
  if kind ~= 'none' and call('pttl', key) == -1 then
    prepareExpiry(key, kind, ttl, boundaries)
    applyExpiry(key, kind, ttl, boundaries)
  end
  reject(...)
end
