-- Adds the lines of a merge to its destination. Requires lib/expiry, cart/capacity,
-- cart/checkout_log, cart/encode and cart/read_values.

-- Lua compares strings in the server's locale. That is fast, but is byte order only in the C locale.
local function sortByBytes(items)
  if 'Z' < 'a' and 'z' < '\195\169' then
    return table.sort(items)
  end
  table.sort(items, function(a, b)
    local index = 1
    while index <= #a and string.byte(a, index) == string.byte(b, index) do
      index = index + 1
    end
    return (string.byte(a, index) or -1) < (string.byte(b, index) or -1)
  end)
end

-- Returns the set of new items that exceed maxLines. Free lines are assigned in byte order.
local function findExcludedItems(key, logKey, lines, storedValues)
  local newItems, isExcluded = {}, {}
  for i = 1, #lines, 2 do
    if parsedQuantities[storedValues[i]] == 0 then
      newItems[#newItems + 1] = lines[i]
    end
  end
  local freeLineCount = #newItems > 0 and math.max(getFreeLineCount(key, logKey, #newItems, true), 0) or 0
  if freeLineCount > 0 and freeLineCount < #newItems then
    sortByBytes(newItems)
  end
  for i = freeLineCount + 1, #newItems do
    isExcluded[newItems[i]] = true
  end
  return isExcluded
end

-- Adds lines to a cart up to maxQuantity and maxLines, or rejects before the first write.
--
-- The first result is the encoded overflow, or '' if there is none: maxQuantity, and then the
-- item, amount and old quantity of each line that overflowed. An excluded item has maxQuantity
-- as its old quantity. The second result reports whether the caller must call applyExpiry. That
-- call must come last, because PEXPIRE as the first write would exempt the script from maxmemory.
local function addLines(key, logKey, lines)
  local storedValues = readQuantities(key, lines)
  local isExcluded = findExcludedItems(key, logKey, lines, storedValues)
  requirePermission('hset', key, '', '0')
  requirePermission('hincrby', key, '', '0')
  local needsExpiry, logTime = checkExpiry(key, kind, ttl, boundaries), getLogTime(logKey)
  local maxExactSum, overflow = math.min(tonumber(maxQuantity), 2 ^ 52), {}
  for i = 1, #lines, 2 do
    local item, amount, parsedOld = lines[i], lines[i + 1], parsedQuantities[storedValues[i]]
    local oldQuantity = isExcluded[item] and maxQuantity or parsedOld == 0 and '0' or storedValues[i]
    if isExcluded[item] or parsedOld + parsedQuantities[amount] > maxExactSum and compareSum(oldQuantity, amount, maxQuantity) > 0 then
      overflow[#overflow + 1] = encodeString(item) .. encodeString(amount) .. encodeString(oldQuantity)
      if compareSum(oldQuantity, '0', maxQuantity) < 0 then
        write('hset', key, item, maxQuantity)
      end
    else
      write(parsedOld == 0 and 'hset' or 'hincrby', key, item, amount)
    end
    if logTime and oldQuantity == '0' then
      recordMinimum(logKey, logTime, 'low:' .. item, '0')
    end
  end
  return #overflow > 0 and encodeString(maxQuantity) .. joinStrings(overflow, '') or '', needsExpiry
end
