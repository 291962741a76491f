-- The checkout log is a hash that determines which units of an open order are still in the
-- cart. The first Checkout creates it, and the completion of the last open order deletes it.
--
-- A line is a stack of units: both additions and removals happen at the top. The units of an
-- order are therefore the bottom n, where n is the line's minimum quantity since the snapshot.
--
--   id          A random string. A snapshot with another id belongs to an evicted log.
--   now         The logical time: ms from the first checkout to the latest checkout or merge.
--   open        The number of orders that are not completed.
--   low:<item>  Low-water marks '<time>=<quantity> ', newest first. Each is the line's minimum
--               quantity from that logical time until the next.
--   low         Low-water marks that apply to every line.
--   sales       The number of completions: completed orders, and merges out of the cart.
--   sale:<n>    A completion record: the logical time of its snapshot, 'order' or 'merge', the
--               order id or the destination key, and the lines.
--   swept       The logical time at which old marks and completions were last deleted.
--   searched*   The cache of capacity.lua.
--
-- A write must record a mark when it lowers a line. It must also record '0' when it creates a
-- line, because expiry or another client may have deleted the line's previous units.
-- Requires lib/integer.

-- Returns the logical time, or false if no order is open. Call it before the first write.
local function getLogTime(logKey)
  local logTime = call('hget', logKey, 'now')
  if logTime then
    requirePermission('hset', logKey, 'now', logTime)
  end
  return logTime
end

-- Records quantity in the low-water marks at logField, unless logTime has a mark <= quantity.
local function recordMinimum(logKey, logTime, logField, quantity)
  local marks = call('hget', logKey, logField) or ''
  local newestTime, newestQuantity, olderMarks = string.match(marks, '^(%d+)=(%d+) (.*)$')
  if newestTime ~= logTime then
    write('hset', logKey, logField, logTime .. '=' .. quantity .. ' ' .. marks)
  elseif compareSum(newestQuantity, '0', quantity) > 0 then
    write('hset', logKey, logField, logTime .. '=' .. quantity .. ' ' .. olderMarks)
  end
end
