-- Stores a value and deletes the field's lease field.
local function run(key, keyTTL, field, value, ttl)
  requirePermission('hdel', key, field)
  beginWrite(key, keyTTL)
  writeField(key, field, value, ttl)
  write('hdel', key, RESERVED_PREFIX .. field)
  endWrite(key, keyTTL)
  return 1
end
