-- Finishes a format 1 transfer that its destination has applied. The record is a copy of lines that
-- are still in the source, so they are subtracted. The record is then replaced by overflowRecord,
-- or deleted if that is ''. It does nothing unless the record has the state 'open' and token.
local function run(key, logKey, transferKey, token, overflowRecord)
  local record = call('get', transferKey)
  if not record then
    return ''
  end
  local state, storedToken, _, encodedLines = splitRecord(record)
  if state ~= 'open' or storedToken ~= token then
    return ''
  end
  local lines = decodeLines(encodedLines)
  local storedValues = readQuantities(key, lines)
  requirePermission('hincrby', key, '', '0')
  requirePermission('hdel', key, '')
  local needsExpiry, logTime = checkExpiry(key, kind, ttl, boundaries), getLogTime(logKey)

  if overflowRecord == '' then
    write('del', transferKey)
  else
    write('set', transferKey, overflowRecord, 'px', recordTTL)
  end
  if needsExpiry then
    applyExpiry(key, kind, ttl, boundaries)
  end
  for i = 1, #lines, 2 do
    local item = lines[i]
    local lineRemains = storedValues[i] and decreaseLine(key, item, getQuantity(storedValues[i]), lines[i + 1])
    if logTime then
      recordMinimum(logKey, logTime, 'low:' .. item, lineRemains and call('hget', key, item) or '0')
    end
  end
  return ''
end
