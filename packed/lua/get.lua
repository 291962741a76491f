-- Returns a record, or false.
local function run(key)
  return call('get', key)
end
