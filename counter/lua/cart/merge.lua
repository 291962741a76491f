-- Cart.Merge in one script. It returns '' if there is no overflow. Otherwise it stores an overflow
-- record and returns it in the format of findTransfer. If the source already has a transfer record,
-- it returns that and changes nothing.
local function run(key, logKey, transferKey, destinationKey, destinationLogKey, token)
  local reply = redis.pcall('hlen', destinationKey)
  if type(reply) == 'table' and string.find(reply.err, 'WRONGTYPE', 1, true) then
    reject('destination type')
  end
  local existingTransfer = findTransfer(key, transferKey)
  if existingTransfer then
    return existingTransfer
  end
  local lines = readLines(key)
  if #lines == 0 then
    return ''
  end
  requirePermission('del', key)
  local logTime = getLogTime(logKey)
  local overflow, needsExpiry = addLines(destinationKey, destinationLogKey, lines)
  local result = ''
  if overflow ~= '' then
    local record = encodeTransfer('cut', token, destinationKey, overflow)
    write('set', transferKey, record, 'px', recordTTL)
    result = encodeString(recordTTL) .. record
  end
  if needsExpiry then
    applyExpiry(destinationKey, kind, ttl, boundaries)
  end
  write('del', key)
  if logTime then
    recordMerge(logKey, logTime, destinationKey, encodeLines(lines))
  end
  return result
end
