-- Deletes a field and its lease field.
local function run(key, keyTTL, field)
  deleteField(key, keyTTL, field)
  return 1
end
