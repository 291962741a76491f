-- Deletes a quota. HLEN fails first if key has another type.
local function run(key)
  call('hlen', key)
  write('del', key)
end
