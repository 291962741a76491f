-- Returns the type of each key, as a conflict in create.lua would report it.
local function run(keys)
  return (getKeyTypes(keys))
end
