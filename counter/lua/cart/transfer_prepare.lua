-- Stores a pending receipt, without a TTL, unless the receipt exists. Extracted lines never return to
-- their source, so this first checks everything that could fail the later steps at the destination.
-- It returns the destination's non-integer fields as {field, value, ...}.
local function run(key, receiptKey, fingerprint)
  local fields, invalidLines = call('hgetall', key), {}
  for i = 2, #fields, 2 do
    if not parsedQuantities[fields[i]] then
      table.insert(invalidLines, fields[i - 1])
      table.insert(invalidLines, fields[i])
    end
  end
  requirePermission('hlen', key)
  requirePermission('hget', key, '')
  requirePermission('hmget', key, '')
  requirePermission('hset', key, '', '0')
  requirePermission('hincrby', key, '', '0')
  requirePermission('get', receiptKey)
  requirePermission('del', receiptKey)
  requirePermission('pexpire', receiptKey, '1')
  checkExpiry(key, kind, ttl, boundaries)
  write('set', receiptKey, fingerprint .. 'awaited', 'nx')
  return invalidLines
end
