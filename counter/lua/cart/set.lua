-- Cart.Set and Cart.Remove: sets a line to quantity, or deletes it if quantity is '0'. It rejects
-- a stored non-integer unless skipValidation is '1'. ARGV[6] is '1' in the bulk queue.
local function run(key, logKey, item, quantity, skipValidation)
  local storedValue = call('hget', key, item)
  local oldQuantity, isRemoval = getQuantity(storedValue), quantity == '0'
  local isNewLine = not isRemoval and oldQuantity == '0'
  if skipValidation ~= '1' and not isInteger(oldQuantity) then
    reject('not integer', storedValue, item)
  elseif isRemoval and not storedValue then
    return ''
  elseif isNewLine and getFreeLineCount(key, logKey, 1, ARGV[6] == '1') < 1 then
    repairTTLAndReject(key, kind, ttl, boundaries, 'full', '0', item)
  end
  local minimum = (isRemoval or isNewLine) and '0' or compareSum(oldQuantity, '0', quantity) > 0 and quantity
  local needsExpiry, logTime = checkExpiry(key, kind, ttl, boundaries), minimum and getLogTime(logKey)

  if isRemoval then
    if needsExpiry then -- Before HDEL, which may delete key; see decreaseLine.
      requirePermission('hdel', key, item)
      applyExpiry(key, kind, ttl, boundaries)
    end
    write('hdel', key, item)
  else
    write('hset', key, item, quantity)
    if needsExpiry then
      applyExpiry(key, kind, ttl, boundaries)
    end
  end
  if logTime then
    recordMinimum(logKey, logTime, 'low:' .. item, minimum)
  end
  return ''
end
