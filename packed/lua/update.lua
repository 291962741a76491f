-- Applies BITFIELD operations if the record has the expected major version and no add would
-- overflow. Returns the bytes from firstByte to lastByte.
--   ttl         in ms, or '0' to keep the current TTL
--   version     the type of each version number, the major's offset, the minor's offset and the
--               expected major; empty for an unversioned layout
--   defaults    4 values per field: since, type, offset, value
--   checks      10 values per field that could overflow: since, acceptsDefault, highType,
--               highOffset, lowType, lowOffset, minHigh, minLow, maxHigh, maxLow
--   operations  6 BITFIELD arguments per operation

-- Reports whether the stored value passes the check that starts at checks[i].
local function isInRange(key, checks, i)
  local parts = call('bitfield_ro', key, 'get', checks[i + 2], checks[i + 3], 'get', checks[i + 4], checks[i + 5])
  local high, low = parts[1], parts[2]
  local minHigh, maxHigh = tonumber(checks[i + 6]), tonumber(checks[i + 8])
  return (high > minHigh or high == minHigh and low >= tonumber(checks[i + 7]))
    and (high < maxHigh or high == maxHigh and low <= tonumber(checks[i + 9]))
end

local function run(key, ttl, firstByte, lastByte, version, defaults, checks, operations)
  -- The record stores the fields with since <= minorVersion, which is -1 if it is absent.
  local minorVersion = call('exists', key) - 1
  if minorVersion == 0 and #version > 0 then
    local stored = call('bitfield_ro', key, 'get', version[1], version[2], 'get', version[1], version[3])
    if stored[1] ~= tonumber(version[4]) then
      reject('version')
    end
    minorVersion = stored[2]
  end
  for i = 1, #checks, 10 do
    local isStored = tonumber(checks[i]) <= minorVersion
    if isStored and not isInRange(key, checks, i) or not isStored and checks[i + 1] ~= '1' then
      reject('range', (i - 1) / 10)
    end
  end
  requirePermission('getrange', key, '0', '0')
  if ttl ~= '0' then
    requirePermission('pexpire', key, ttl)
  end

  for i = 1, #defaults, 4 do
    if tonumber(defaults[i]) > minorVersion then
      write('bitfield', key, 'set', defaults[i + 1], defaults[i + 2], defaults[i + 3])
    end
  end
  for i = 1, #operations, 600 do -- unpack is limited to about 8,000 values.
    write('bitfield', key, unpack(operations, i, math.min(i + 599, #operations)))
  end
  if ttl ~= '0' then
    write('pexpire', key, ttl)
  end
  return call('getrange', key, firstByte, lastByte)
end
