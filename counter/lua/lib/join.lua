-- Calls table.concat on 1,000 items at a time, because miniredis's Lua stack overflows on a few thousand.
local function joinStrings(items, separator)
  local chunks = {}
  for i = 1, #items, 1000 do
    chunks[#chunks + 1] = table.concat(items, separator, i, math.min(i + 999, #items))
  end
  return table.concat(chunks, separator)
end
