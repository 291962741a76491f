-- Reads the fields that a list {item, quantity, ...} names. Requires cart/parse_quantity.

-- Returns a list in which index i has the value of the field fieldPrefix .. lines[i], or false,
-- for each odd i. The even indexes are false, so that Lua stores the list as an array.
local function readValues(key, lines, fieldPrefix)
  local values, last = {}, #lines
  for first = 1, last, 2000 do -- The Lua stack limits unpack to a few thousand values.
    local fields, count = {}, 0
    for i = first, math.min(first + 1999, last), 2 do
      count = count + 1
      fields[count] = fieldPrefix and fieldPrefix .. lines[i] or lines[i]
    end
    local reply = call('hmget', key, unpack(fields))
    for n = 1, count do
      values[first + 2 * n - 2], values[first + 2 * n - 1] = reply[n], false
    end
  end
  return values
end

-- Calls readValues on a cart, and rejects a non-integer with key as the third detail.
local function readQuantities(key, lines)
  local storedValues = readValues(key, lines)
  for i = 1, #lines, 2 do
    if not parsedQuantities[storedValues[i]] then
      reject('not integer', storedValues[i], lines[i], key)
    end
  end
  return storedValues
end
