-- Reports whether a hash contains only markers: the leases and not-found markers that package
-- fieldcache writes when it looks up a key that does not exist yet. It returns false if the ACL
-- denies a command that is needed to replace the key.
local function containsOnlyMarkers(key)
  if not hasPermission('hscan', key, '0') or not hasPermission('del', key) or not hasPermission('hset', key, '', '') then
    return false
  end
  local cursor = '0'
  repeat
    local page = redis.pcall('hscan', key, cursor)
    if page.err then
      return false
    end
    for i = 1, #page[2], 2 do
      -- The value is checked too, because a counter's field can have any name.
      local field, value = page[2][i], page[2][i + 1]
      if string.sub(field, 1, 13) ~= '__rediskit__:' or value ~= 'not found' and string.sub(value, 1, 6) ~= 'lease:' then
        return false
      end
    end
    cursor = page[1]
  until cursor == '0'
  return true
end

-- Returns the TYPE of each key, and the keys that contain only markers, whose type is 'none'.
local function getKeyTypes(keys)
  local keyTypes, markerKeys = {}, {}
  for i = 1, #keys do
    keyTypes[i] = call('type', keys[i]).ok
    if keyTypes[i] == 'hash' and containsOnlyMarkers(keys[i]) then
      keyTypes[i], markerKeys[#markerKeys + 1] = 'none', keys[i]
    end
  end
  return keyTypes, markerKeys
end
