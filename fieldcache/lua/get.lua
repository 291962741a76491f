-- Returns a field's value, or false.
local function run(key, field)
  return (readField(key, field))
end
