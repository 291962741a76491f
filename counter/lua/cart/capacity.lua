-- Enforces maxLines. Requires cart/settings, cart/constants and cart/line.

-- Deletes the fields whose quantity is <= 0, and returns the number of lines and of reserved
-- fields that remain. It uses call instead of write because those fields count as absent.
local function deleteAbsentLines(key)
  local fields, lineCount, reservedCount, isMemoryChecked = call('hgetall', key), 0, 0, false
  for i = 1, #fields, 2 do
    local field, value = fields[i], fields[i + 1]
    if field == transferMarkerField or field:find(reservedPattern) and not isInteger(value) then
      reservedCount = reservedCount + 1
    elseif getQuantity(value) ~= '0' then
      lineCount = lineCount + 1
    else
      -- As the first write, HDEL would exempt the rest of the script from maxmemory.
      isMemoryChecked = isMemoryChecked or call('hincrby', key, field, '0')
      call('hdel', key, field)
    end
  end
  return lineCount, reservedCount
end

-- Returns the number of lines that can be added. A result >= requiredCount is a lower bound.
--
-- If maxLines - HLEN < requiredCount, the cart is scanned for fields that are not lines. A large
-- cart is scanned only in the bulk queue, and the checkout log caches the result for cacheTTL:
-- searchedLength is the number of lines, and searchedAt the log's PTTL at the time of the scan.
local function getFreeLineCount(key, logKey, requiredCount, isBulk)
  local maxSmallCartLength, cacheTTL = 128, 60000
  local fieldCount = call('hlen', key)
  if maxLines - fieldCount >= requiredCount then
    return maxLines - fieldCount
  elseif fieldCount <= maxSmallCartLength then
    return maxLines - deleteAbsentLines(key)
  end

  local logTTL = call('pttl', logKey)
  local cachedLineCount, logTTLAtScan = unpack(call('hmget', logKey, 'searchedLength', 'searchedAt'))
  if tonumber(cachedLineCount) == fieldCount and math.abs(logTTLAtScan - logTTL) < cacheTTL then
    return maxLines - fieldCount
  elseif not isBulk then
    reject('bulk required')
  end
  requirePermission('pexpire', logKey, cacheTTL)
  local lineCount, reservedCount = deleteAbsentLines(key)
  if reservedCount == 0 then
    call('hset', logKey, 'searchedLength', lineCount, 'searchedAt', logTTL < 0 and cacheTTL or logTTL)
    if logTTL < 0 then
      call('pexpire', logKey, cacheTTL)
    end
  end
  return maxLines - lineCount
end
