-- Functions on one line of a cart. Requires lib/integer.

-- Returns '0' for a missing field or a negative integer, and otherwise storedValue.
local function getQuantity(storedValue)
  if not storedValue or storedValue:byte() == 45 and isInteger(storedValue) then -- 45 is '-'.
    return '0'
  end
  return storedValue
end

-- Subtracts amount from a line and reports whether the line remains. Deleting the last line
-- deletes key, and on a migrating slot any later command on key then fails, so set the TTL first.
local function decreaseLine(key, item, oldQuantity, amount)
  if compareSum(oldQuantity, '0', amount) > 0 then
    write('hincrby', key, item, '-' .. amount)
    return true
  end
  write('hdel', key, item)
  return false
end
