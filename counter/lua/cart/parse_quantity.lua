-- Maps a stored value to its quantity as a number, which is exact up to 2^53. A missing field
-- (false) or a negative integer maps to 0, and a non-integer to false. It is memoized because
-- a large cart has few distinct quantities and parsing dominates the cost. Requires lib/integer.
local parsedQuantities = setmetatable({[false] = 0}, {__index = function(cache, storedValue)
  local quantity = isInteger(storedValue) and math.max(tonumber(storedValue), 0)
  cache[storedValue] = quantity
  return quantity
end})
