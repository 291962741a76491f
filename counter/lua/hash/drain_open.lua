-- Moves at most maxFields counts from key to a new batch, and returns it, or '' if all are zero.
-- A batch is a string without a TTL: a sequence of '<length>:<bytes>' with batchID and then each
-- field and its count.
local function createBatch(key, batchKey, batchID, maxFields)
  -- A random sample, because in a fixed order frequently recreated fields would starve the rest.
  local isWholeHash = call('hlen', key) <= tonumber(maxFields)
  local entries = isWholeHash and call('hgetall', key) or call('hrandfield', key, maxFields, 'withvalues')
  local segments, fields = {#batchID .. ':' .. batchID}, {}
  for i = 1, #entries, 2 do
    local field, count = entries[i], entries[i + 1]
    if field:sub(1, 13) == '__rediskit__:' then
      isWholeHash = false
    elseif not isInteger(count) then
      reject('not integer', count, field)
    else
      fields[#fields + 1] = field
      if count ~= '0' then
        segments[#segments + 1] = #field .. ':' .. field .. #count .. ':' .. count
      end
    end
  end
  if #fields == 0 then
    return ''
  end
  if isWholeHash then
    requirePermission('del', key)
  else
    requirePermission('hdel', key, '')
  end

  local batch = #segments > 1 and joinStrings(segments, '') or ''
  if batch ~= '' then
    requirePermission('set', batchKey, '')
    -- Redis enforces maxmemory only on a script's first write, so this DEL of an absent key lets
    -- SET succeed on a full server. The counts are deleted last, in case SET fails.
    write('del', batchKey)
    write('set', batchKey, batch)
  end
  if isWholeHash then
    write('del', key)
  else
    for first = 1, #fields, 1000 do
      write('hdel', key, unpack(fields, first, math.min(first + 999, #fields)))
    end
  end
  return batch
end

-- Returns the pending batch or a new one, and the server's replication ID if it has a connected
-- replica. The ID is '' if it has none, or if INFO is denied or missing.
local function run(key, batchKey, batchID, maxFields)
  local batch = call('get', batchKey) or createBatch(key, batchKey, batchID, maxFields)
  local info = batch ~= '' and hasPermission('info', 'replication') and redis.pcall('info', 'replication')
  local hasReplica = type(info) == 'string' and info:find('connected_slaves:[1-9]')
  return batch, hasReplica and info:match('master_replid:(%x+)') or ''
end
