-- Deletes a field and its lease field. Returns the field's value, or false.
local function run(key, keyTTL, field)
  local value = readField(key, field)
  deleteField(key, keyTTL, field)
  return value
end
