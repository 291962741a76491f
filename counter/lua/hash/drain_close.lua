-- Deletes the batch if its id is batchID; another Drain may have replaced it with a newer one.
-- key only routes the script to the hash's server.
local function run(key, batchKey, batchID)
  local batch, prefix = call('get', batchKey), #batchID .. ':' .. batchID
  if batch and batch:sub(1, #prefix) == prefix then
    write('del', batchKey)
  end
end
