-- Returns the minimum of quantity and the low-water marks whose time is >= startTime and < endTime.
local function getMinimum(quantity, marks, startTime, endTime)
  if marks then
    for time, markQuantity in string.gmatch(marks, '(%d+)=(%d+)') do
      if tonumber(time) >= startTime and tonumber(time) < endTime and compareSum(quantity, '0', markQuantity) > 0 then
        quantity = markQuantity
      end
    end
  end
  return quantity
end

-- Reports whether an order and a completion have a unit in common. They do if both contain an
-- item whose quantity never reached zero between their snapshots.
local function hasCommonUnit(order, completionTime, completedLines)
  local startTime, endTime = math.min(order.time, completionTime), math.max(order.time, completionTime)
  if getMinimum('1', order.cartMarks, startTime, endTime) == '0' then
    return false
  end
  local isCompleted = {}
  for i = 1, #completedLines, 2 do
    isCompleted[completedLines[i]] = true
  end
  for i = 1, #order.lines, 2 do
    if isCompleted[order.lines[i]] and getMinimum('1', order.lineMarks[i], startTime, endTime) ~= '0' then
      return true
    end
  end
  return false
end

-- Rejects an order that has a unit in common with a completion numbered from firstNumber to lastNumber.
local function checkConflicts(logKey, order, firstNumber, lastNumber)
  for number = firstNumber, lastNumber do
    local record = call('hget', logKey, 'sale:' .. number)
    if record then
      local completionTime, completionKind, completionName, encodedLines = splitRecord(record)
      if hasCommonUnit(order, tonumber(completionTime), decodeLines(encodedLines)) then
        reject('conflict', completionKind, completionName)
      end
    end
  end
end

-- Subtracts the order's units that remain according to the low-water marks since startTime. It
-- records no marks, because every other order that contains these units now conflicts.
local function removeOrderUnits(key, order, storedValues, startTime)
  if getMinimum('1', order.cartMarks, startTime, math.huge) == '0' then
    return
  end
  for i = 1, #order.lines, 2 do
    local amount = getMinimum(order.lines[i + 1], order.lineMarks[i], startTime, math.huge)
    if amount ~= '0' and storedValues[i] then
      decreaseLine(key, order.lines[i], getQuantity(storedValues[i]), amount)
    end
  end
end

-- Cart.CompleteCheckout: removes an open order's remaining units from the cart, and marks its
-- snapshot as done. checkout.lua describes the snapshot.
local function run(key, logKey, snapshotKey, orderID)
  local snapshot = call('get', snapshotKey)
  if not snapshot then
    reject('missing')
  end
  local state, _, position, encodedLines = splitRecord(snapshot)
  if state ~= 'open' then
    return ''
  end
  local logID, logTime, openCount, completionCount, cartMarks = unpack(call('hmget', logKey, 'id', 'now', 'open', 'sales', 'low'))
  local snapshotLogID, snapshotTime, earlierCompletionCount = string.match(position, '^(%S+) (%d+) (%d+)$')
  local isLegacy = not snapshotLogID
  if isLegacy then
    snapshotTime, earlierCompletionCount = estimateLegacyPosition(logKey, snapshotKey, logTime, completionCount)
  elseif snapshotLogID ~= logID then
    reject('missing')
  end
  local lines = decodeLines(encodedLines)
  local order = {time = tonumber(snapshotTime), lines = lines, cartMarks = cartMarks, lineMarks = logTime and readValues(logKey, lines, 'low:') or {}}
  checkConflicts(logKey, order, earlierCompletionCount + 1, tonumber(completionCount or 0))

  local storedValues = readQuantities(key, lines)
  local needsExpiry = checkExpiry(key, kind, ttl, boundaries)
  requirePermission('set', snapshotKey, '')
  requirePermission('hincrby', key, '', '0')
  requirePermission('hdel', key, '')
  if not isLegacy and openCount == '1' then
    write('del', logKey) -- As the firstNumber write, this lets the order complete at maxmemory.
  else
    requirePermission('hincrby', logKey, 'open', '-1')
    recordCompletion(logKey, snapshotTime, 'order', orderID, encodedLines)
    if isLegacy then
      retainLogForLegacySnapshots(logKey, logTime, openCount)
    else
      write('hincrby', logKey, 'open', '-1')
    end
  end
  write('set', snapshotKey, '4:done' .. string.sub(snapshot, #'4:open' + 1), 'keepttl')
  if needsExpiry then
    applyExpiry(key, kind, ttl, boundaries)
  end
  -- The marks may be older than a legacy snapshot, so none of them applies to it.
  removeOrderUnits(key, order, storedValues, isLegacy and math.huge or order.time)
  return ''
end
