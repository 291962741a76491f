-- Handles a miss with an empty lease field, on a server with HSETEX (ARGV[2]) and without a key TTL.
local function runFastPath(key, keyTTL, field, leaseText, ttl, _, refreshWindow)
  if keyTTL == '0' and ARGV[2] == '1' and refreshWindow == '0' then
    local leaseField = '__rediskit__:' .. field
    local stored = call('hmget', key, field, leaseField)
    if not stored[1] and not stored[2] then
      write('hsetex', key, 'px', ttl, 'fields', '1', leaseField, leaseText)
      return 0
    end
  end
  return nil
end
