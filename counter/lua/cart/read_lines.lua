-- Returns the list {item, quantity, ...} of the lines whose quantity is > 0. It rejects a
-- non-integer, unless that is a reserved field such as a fieldcache lease.
-- Requires cart/constants and cart/parse_quantity.
local function readLines(key)
  local fields, hasAbsentLine = call('hgetall', key), false
  for i = 2, #fields, 2 do
    local quantity = parsedQuantities[fields[i]]
    if not quantity and not fields[i - 1]:find(reservedPattern) then
      reject('not integer', fields[i], fields[i - 1])
    elseif not quantity or quantity == 0 then
      hasAbsentLine = true
    end
  end
  if not hasAbsentLine then
    return fields
  end
  local lines = {}
  for i = 2, #fields, 2 do
    if (parsedQuantities[fields[i]] or 0) > 0 then
      table.insert(lines, fields[i - 1])
      table.insert(lines, fields[i])
    end
  end
  return lines
end
