-- Deletes the low-water marks and completions older than minTime, which bounds the checkout log
-- of a cart that always has an open order.
local function pruneLog(logKey, minTime)
  local fields = call('hgetall', logKey)
  for i = 1, #fields, 2 do
    local field, value = fields[i], fields[i + 1]
    if string.find(field, '^low') then
      value = string.gsub(value, '(%d+)=%d+ ', function(time) return tonumber(time) < minTime and '' end)
    elseif string.find(field, '^sale:') then
      -- The record starts with its time as a length-prefixed string.
      local length, digits = string.match(value, '^(%d+):(%d+)')
      value = tonumber(string.sub(digits, 1, tonumber(length))) < minTime and '' or value
    end
    if value == '' then
      write('hdel', logKey, field)
    elseif value ~= fields[i + 1] then
      write('hset', logKey, field, value)
    end
  end
end

-- Cart.Checkout: returns the snapshot of an order, which it creates if there is none, or '' for an
-- empty cart. A snapshot is a record whose header is the state ('open' or 'done'), an empty string,
-- and the position in the checkout log, '<id> <now> <sales>'. Its body is the lines.
local function run(key, logKey, snapshotKey, newLogID)
  local snapshot = call('get', snapshotKey)
  if snapshot then
    return snapshot
  end
  local lines = readLines(key)
  if #lines == 0 then
    return ''
  end
  local logID, previousTime, openCount, completionCount, pruneTime = unpack(call('hmget', logKey, 'id', 'now', 'open', 'sales', 'swept'))
  requirePermission('pexpire', logKey, recordTTL)
  requirePermission('set', snapshotKey, '')

  local logTime, minRetainedTime = '1', nil
  if previousTime then
    -- Each checkout resets the log's TTL, so PTTL measures the time since the previous checkout.
    local recordTTLMillis = recordTTL + 0
    local time = previousTime + math.max(recordTTLMillis - call('pttl', logKey), 1)
    logTime = string.format('%d', time)
    if time - (pruneTime or 0) > recordTTLMillis then
      requirePermission('hdel', logKey, '')
      -- An open order is at most recordTTL old, and an order that conflicts with it at most twice that.
      minRetainedTime = time - 2 * recordTTLMillis
    end
  end
  openCount = (openCount or 0) + 1
  if logID and not minRetainedTime then
    write('hset', logKey, 'now', logTime, 'open', openCount)
  else
    logID = logID or newLogID
    write('hset', logKey, 'id', logID, 'now', logTime, 'open', openCount, 'swept', minRetainedTime and logTime or '0')
  end
  if minRetainedTime then
    pruneLog(logKey, minRetainedTime)
  end
  call('pexpire', logKey, recordTTL)
  local position = logID .. ' ' .. logTime .. ' ' .. (completionCount or '0')
  snapshot = '4:open0:' .. lengthPrefixes[#position] .. position .. encodeLines(lines)
  call('set', snapshotKey, snapshot, 'px', recordTTL)
  return snapshot
end
