-- Returns the TTL of each field.
local function run(key, fields)
  local ttls = {}
  for i, field in ipairs(fields) do
    ttls[i] = getFieldTTL(key, field, readField(key, field))
  end
  return ttls
end
