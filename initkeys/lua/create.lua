-- Creates all keys, or rejects the call with their types if any exists.
--   entries    per key: its TTL in ms or '0'; its number of hash fields, or '0' for a string;
--              then its fields and values, or its string value
--   fieldTTLs  per field with a TTL: the index of its key, its name, and its TTL in ms

-- Returns the command that sets a field's TTL, and its unit in ms. A call without arguments shows
-- on every server whether a command exists, and is not a write, which would end maxmemory checks.
local function findFieldExpireCommand()
  for _, command in ipairs({'hpexpire', 'hexpire'}) do
    if not string.find(string.lower(redis.pcall(command).err), 'unknown') then
      return command, command == 'hpexpire' and 1 or 1000
    end
  end
  error("ERR unknown command 'hexpire': field TTLs need Redis 7.4 or Valkey 9.0", 0)
end

local function run(keys, entries, fieldTTLs)
  ensureKeysAbsent(keys)

  local index = 1
  for i = 1, #keys do
    local ttl, fieldCount = entries[index], entries[index + 1]
    if fieldCount == '0' then
      requirePermission('set', keys[i], '')
      index = index + 3
    else
      requirePermission('hset', keys[i], '', '')
      if ttl ~= '0' then
        requirePermission('pexpire', keys[i], ttl)
      end
      index = index + 2 + 2 * fieldCount
    end
  end
  local expireCommand, unitMillis
  if #fieldTTLs > 0 then
    expireCommand, unitMillis = findFieldExpireCommand()
    for i = 1, #fieldTTLs, 3 do
      if fieldTTLs[i] ~= fieldTTLs[i - 3] then -- once per key
        requirePermission(expireCommand, keys[tonumber(fieldTTLs[i])], '1', 'fields', '1', '')
      end
    end
  end

  index = 1
  for i = 1, #keys do
    local key, ttl, fieldCount = keys[i], entries[index], entries[index + 1]
    local first, last = index + 2, index + 2
    if fieldCount ~= '0' then
      last = first + 2 * fieldCount - 1
      for from = first, last, 1000 do -- unpack is limited to about 8,000 values.
        write('hset', key, unpack(entries, from, math.min(from + 999, last)))
      end
      if ttl ~= '0' then
        write('pexpire', key, ttl)
      end
    elseif ttl == '0' then
      write('set', key, entries[first])
    else
      write('set', key, entries[first], 'px', ttl)
    end
    index = last + 1
  end
  for i = 1, #fieldTTLs, 3 do
    local ttl = string.format('%.0f', math.ceil(fieldTTLs[i + 2] / unitMillis))
    write(expireCommand, keys[tonumber(fieldTTLs[i])], ttl, 'fields', '1', fieldTTLs[i + 1])
  end
  return ''
end
