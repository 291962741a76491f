-- Cart.Add: adds delta to a line, and returns its old quantity. ARGV[6] is '1' in the bulk queue.
local function run(key, logKey, item, delta)
  local storedValue = call('hget', key, item)
  local oldQuantity, isDecrease = getQuantity(storedValue), delta:byte() == 45 -- 45 is '-'.
  local isNewLine = not isDecrease and oldQuantity == '0'
  if not isInteger(oldQuantity) then
    reject('not integer', oldQuantity, item)
  elseif delta == '0' or isDecrease and not storedValue then
    return oldQuantity
  elseif not isDecrease and compareSum(oldQuantity, delta, maxQuantity) > 0 then
    repairTTLAndReject(key, kind, ttl, boundaries, 'bound', oldQuantity, item)
  elseif isNewLine and getFreeLineCount(key, logKey, 1, ARGV[6] == '1') < 1 then
    repairTTLAndReject(key, kind, ttl, boundaries, 'full', oldQuantity, item)
  end
  local needsExpiry = checkExpiry(key, kind, ttl, boundaries)
  local logTime = (isDecrease or isNewLine) and getLogTime(logKey)

  local lineRemains = false
  if isDecrease then
    if needsExpiry then
      requirePermission('hincrby', key, item, delta)
      requirePermission('hdel', key, item)
      applyExpiry(key, kind, ttl, boundaries)
    end
    lineRemains = decreaseLine(key, item, oldQuantity, string.sub(delta, 2))
  else
    write(isNewLine and 'hset' or 'hincrby', key, item, delta)
    if needsExpiry then
      applyExpiry(key, kind, ttl, boundaries)
    end
  end
  if logTime then
    recordMinimum(logKey, logTime, 'low:' .. item, lineRemains and call('hget', key, item) or '0')
  end
  return oldQuantity
end
