-- Handles the fill of a missing field, on a server with HSETEX (ARGV[2]) and without a key TTL.
local function runFastPath(key, keyTTL, field, token, replaces, ttl, action, payload)
  if keyTTL == '0' and ARGV[2] == '1' and action == 'fill' and replaces == '' and ttl ~= '0' then
    local leaseField = '__rediskit__:' .. field
    local stored = call('hmget', key, field, leaseField)
    if not stored[1] and stored[2] and string.sub(stored[2], 7, 6 + #token) == token then
      requirePermission('hdel', key, leaseField)
      write('hsetex', key, 'px', ttl, 'fields', '1', field, payload)
      write('hdel', key, leaseField)
      return 1
    end
  end
  return nil
end
