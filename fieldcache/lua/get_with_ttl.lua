-- Returns a field's value, or false, and its TTL.
local function run(key, field)
  local value, deadline = readField(key, field)
  return value, getFieldTTL(key, field, value, deadline)
end
