-- Deletes a field and its lease field. If it was the last field without a TTL, the key gets a TTL
-- again, because nothing else frees the emulated fields of an idle key.
local function deleteField(key, keyTTL, field)
  prepareKeyTTL(key, keyTTL)
  -- HLEN comes first because a key of a migrating slot cannot be accessed once it is deleted.
  local fieldCount = initialKeyTTL == -1 and call('hlen', key) or 0
  local deletedCount = write('hdel', key, field, RESERVED_PREFIX .. field)
  if deletedCount > 0 and deletedCount < fieldCount then
    recordFieldTTL(key, keyTTL)
    updateKeyTTL(key, keyTTL, false)
  end
end
