-- Deletes the transfer record that has token, or replaces it if replacement is not ''. The marker
-- is deleted too, unless the replacement has the lines. A record with another token is not changed.
local function run(key, transferKey, token, replacement)
  local record = call('get', transferKey)
  if record and select(2, splitRecord(record)) ~= token then
    return ''
  end
  local hasMarker = call('hget', key, transferMarkerField) == '0'
  requirePermission('hdel', key, transferMarkerField)
  -- XX keeps a replacement from restoring a record that Clear has deleted.
  local newState = replacement ~= '' and decodeString(replacement, 1)
  if newState == 'moving' then
    write('set', transferKey, replacement, 'xx')
    return ''
  elseif newState == 'cut' then
    write('set', transferKey, replacement, 'xx', 'px', recordTTL)
  else
    write('del', transferKey)
  end
  if hasMarker then
    write('hdel', key, transferMarkerField)
  end
  return ''
end
