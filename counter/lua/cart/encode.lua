-- A record is a sequence of length-prefixed strings, '<length>:<bytes>': three header strings,
-- and then a body. Requires lib/join.

-- Maps a length to '<length>:'. It is memoized because formatting a number is slow.
local lengthPrefixes = setmetatable({}, {__index = function(cache, length)
  local prefix = string.format('%d:', length)
  cache[length] = prefix
  return prefix
end})

local function encodeString(text)
  return lengthPrefixes[#text] .. text
end

-- Encodes a non-empty list {item, quantity, ...}, and overwrites it. The cost of a join is per
-- element, so the prefixes are concatenated to the quantities instead of being inserted.
local function encodeLines(lines)
  local last = #lines
  for i = 2, last - 2, 2 do
    lines[i] = lengthPrefixes[#lines[i]] .. lines[i] .. lengthPrefixes[#lines[i + 1]]
  end
  lines[1], lines[last] = lengthPrefixes[#lines[1]] .. lines[1], lengthPrefixes[#lines[last]] .. lines[last]
  return last <= 1000 and table.concat(lines) or joinStrings(lines, '')
end
