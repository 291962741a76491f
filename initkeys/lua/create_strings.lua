-- Takes the arguments of MSETNX, after create_strings_fast.lua found an existing key. Reports the
-- conflict, or creates the strings if the existing keys contain only markers.
local function run(...)
  local args, keys = {...}, {}
  for i = 1, #args, 2 do
    keys[#keys + 1] = args[i]
  end
  ensureKeysAbsent(keys)
  write('msetnx', ...)
  return ''
end
