-- Rejects the call, with the type of each key, if any key exists. Otherwise deletes the keys that
-- contain only markers. That changes no user data, so it does not count in writeCount.
local function ensureKeysAbsent(keys)
  local keyTypes, markerKeys = getKeyTypes(keys)
  for i = 1, #keyTypes do
    if keyTypes[i] ~= 'none' then
      reject('exists', keyTypes)
    end
  end
  for _, key in ipairs(markerKeys) do
    -- Redis enforces maxmemory only on a script's first write, so that must not be the DEL.
    write('hset', key, '', '')
    write('del', key)
    writeCount = writeCount - 2
    -- On a migrating slot a deleted key is no longer local. Fail here, before any entry is written.
    call('type', key)
  end
end
