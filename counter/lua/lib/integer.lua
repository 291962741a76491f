-- Integers are decimal strings, because a Lua number is exact only up to 2^53.

-- Returns a number with the sign of a + b - limit, for any three int64 strings.
local function compareSum(a, b, limit)
  -- Below 16 digits a + b is exact, and rounding a larger limit cannot change the sign.
  if #a < 16 and #b < 16 then
    return a + b - limit
  end
  -- Returns the quotient and the remainder of text divided by 10^9, both with its sign.
  local function splitInteger(text)
    local sign, digits = string.match(text, '^(%-?)(%d+)$')
    local high, low = tonumber(string.sub(digits, 1, -10)) or 0, tonumber(string.sub(digits, -9))
    if sign == '-' then
      return -high, -low
    end
    return high, low
  end
  local aHigh, aLow = splitInteger(a)
  local bHigh, bLow = splitInteger(b)
  local limitHigh, limitLow = splitInteger(limit)
  return (aHigh + bHigh - limitHigh) * 1e9 + (aLow + bLow - limitLow)
end

-- Reports whether HINCRBY accepts text: an int64 without a plus sign, leading zero or space.
local function isInteger(text)
  if not text:find('^%-?[1-9]%d*$') then
    return text == '0'
  end
  return #text < 19
    or #text <= 20 and compareSum(text, '0', '9223372036854775807') <= 0 and compareSum(text, '0', '-9223372036854775808') >= 0
end
