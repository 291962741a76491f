-- Ends the lease with token. Returns 1, or stores nothing and returns 0 if the lease was
-- invalidated or taken over. action is one of:
--
--   fill              Stores payload with ttl.
--   fill with marker  Also defers refreshes until half of ttl remains.
--   not found         Deletes a value that was being refreshed. Stores a not-found marker unless ttl is '0'.
--   back off          Defers refreshes by ttl. payload is the failure count.
--   release           Only deletes the lease.
local function run(key, keyTTL, field, token, replaces, ttl, action, payload)
  local leaseField = RESERVED_PREFIX .. field
  local _, lease = readLeaseField(key, field)
  if not lease or lease.token ~= token then
    return 0
  end
  requirePermission('hdel', key, leaseField)
  local value, deadline = readField(key, field)
  if value and not hasDigest(value, replaces) or isStaleRefresh(lease, key, field, value, deadline) then
    write('hdel', key, leaseField)
    return 0
  end

  if action == 'fill' or action == 'fill with marker' then
    beginWrite(key, keyTTL)
    writeField(key, field, payload, ttl) -- This write comes first so that maxmemory applies to it.
    if action == 'fill' then
      write('hdel', key, leaseField)
    else
      writeField(key, leaseField, string.format('refresh:0:%d', math.floor(roundTTL(ttl) / 2)), ttl)
    end
    endWrite(key, keyTTL)
  elseif action == 'back off' and value and lease.remainingValueTTL > 0 then
    local marker = string.format('refresh:%s:%d', payload, lease.remainingValueTTL - tonumber(ttl))
    writeLeaseField(key, keyTTL, field, marker, string.format('%d', lease.remainingValueTTL))
  elseif action == 'not found' and ttl ~= '0' then
    writeLeaseField(key, keyTTL, field, NOT_FOUND, ttl)
    if value and lease.remainingValueTTL then
      write('hdel', key, field)
    end
  elseif action == 'not found' and lease.remainingValueTTL then
    write('hdel', key, leaseField, field)
  else
    write('hdel', key, leaseField)
  end
  return 1
end
