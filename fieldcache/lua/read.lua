-- Returns the value of each field, or false. Renews each existing field whose element of
-- ttls is not '0'.
local function run(key, keyTTL, fields, ttls)
  local values, deadlines, hasBegun = {}, {}, false
  for i, field in ipairs(fields) do
    values[i], deadlines[i] = readField(key, field)
  end
  for i, field in ipairs(fields) do
    if values[i] and ttls[i] ~= '0' then
      if not hasBegun then
        hasBegun = true
        beginWrite(key, keyTTL)
      end
      expireField(key, field, ttls[i], values[i], deadlines[i])
    end
  end
  if hasBegun then
    endWrite(key, keyTTL)
  end
  return values
end
