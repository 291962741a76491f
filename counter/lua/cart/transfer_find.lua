-- Returns the result of findTransfer, or ''. It is a script so that it never runs on a replica.
local function run(key, transferKey)
  return findTransfer(key, transferKey) or ''
end
