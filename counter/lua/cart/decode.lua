-- Decodes the records that encode.lua describes.

-- Returns the length-prefixed string that starts at offset, and the offset of the next.
local function decodeString(record, offset)
  local colon = string.find(record, ':', offset, true)
  local last = colon + string.sub(record, offset, colon - 1)
  return string.sub(record, colon + 1, last), last + 1
end

-- Returns the three header strings of a record, and its encoded body.
local function splitRecord(record)
  local first, second, third, offset
  first, offset = decodeString(record, 1)
  second, offset = decodeString(record, offset)
  third, offset = decodeString(record, offset)
  return first, second, third, string.sub(record, offset)
end

-- Returns the list {item, quantity, ...}.
local function decodeLines(encodedLines)
  local lines, count, offset = {}, 0, 1
  while offset <= #encodedLines do
    count = count + 1
    lines[count], offset = decodeString(encodedLines, offset)
  end
  return lines
end
