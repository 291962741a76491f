-- Appends a completion record to the checkout log. completionKind is 'order' or 'merge', and
-- completionName is the order id or the destination key. Requires cart/encode.
local function recordCompletion(logKey, snapshotTime, completionKind, completionName, encodedLines)
  local number = (call('hget', logKey, 'sales') or 0) + 1
  local record = encodeString(snapshotTime) .. encodeString(completionKind) .. encodeString(completionName) .. encodedLines
  write('hset', logKey, 'sales', number, 'sale:' .. number, record)
end
