-- Returns the Unix time in ms. The key parameter routes the call to the key's server.
local function run()
  return getServerTime()
end
