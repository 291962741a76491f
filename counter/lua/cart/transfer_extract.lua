-- Moves the source's lines into a transfer record without a TTL, and returns it in the format of
-- findTransfer. It changes nothing if a record exists, which it returns instead, or if the source is
-- empty, for which it returns ''. It rejects an item that is in invalidDestinationLines.
local function run(key, logKey, transferKey, token, destinationKey, invalidDestinationLines)
  local existingTransfer = findTransfer(key, transferKey)
  if existingTransfer then
    return existingTransfer
  end
  local lines = readLines(key)
  if #lines == 0 then
    return ''
  end
  local storedValues = readValues(key, invalidDestinationLines)
  for i = 1, #invalidDestinationLines, 2 do
    if (parsedQuantities[storedValues[i]] or 0) > 0 then
      reject('not integer', invalidDestinationLines[i + 1], invalidDestinationLines[i], destinationKey)
    end
  end
  requirePermission('del', key)
  requirePermission('hset', key, transferMarkerField, '0')
  requirePermission('hdel', key, transferMarkerField)
  requirePermission('pexpire', key, '1')
  local logTime, sourceTTL, encodedLines = getLogTime(logKey), call('pttl', key), encodeLines(lines)
  local record = encodeTransfer('moving', token, destinationKey, encodedLines)

  write('set', transferKey, record)
  write('del', key)
  write('hset', key, transferMarkerField, '0')
  if sourceTTL >= 0 then
    write('pexpire', key, string.format('%.0f', sourceTTL))
  end
  if logTime then
    recordMerge(logKey, logTime, destinationKey, encodedLines)
  end
  return encodeString('-1') .. record
end
