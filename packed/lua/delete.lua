-- Deletes a string. GETRANGE raises WRONGTYPE first if the key has another type.
local function run(key)
  call('getrange', key, '0', '0')
  write('del', key)
end
