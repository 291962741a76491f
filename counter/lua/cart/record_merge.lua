-- Records in the checkout log that all lines of the cart have moved to destinationKey.
-- Requires cart/checkout_log and cart/record_completion.
local function recordMerge(logKey, logTime, destinationKey, encodedLines)
  local mergeTime = tostring(logTime + 1)
  write('hset', logKey, 'now', mergeTime)
  recordCompletion(logKey, mergeTime, 'merge', destinationKey, encodedLines)
  recordMinimum(logKey, mergeTime, 'low', '0')
end
