-- Reads the TTLs of hash fields, in ms. As with HPTTL, -1 is no TTL and -2 is no field.

-- The maximum error of the TTLs read so far: 1000 if the server has HTTL but not HPTTL.
local ttlTolerance = 0

-- Returns the native TTL of each field, or an empty table if the server has no field TTLs.
local function getNativeTTLs(key, fields)
  for _, command in ipairs({'hpttl', 'httl'}) do
    local ttls = redis.pcall(command, key, 'fields', #fields, unpack(fields))
    if not ttls.err then
      if command == 'httl' then
        ttlTolerance = 1000
        for i, seconds in ipairs(ttls) do
          ttls[i] = seconds > 0 and seconds * 1000 or seconds
        end
      end
      return ttls
    elseif not string.find(string.lower(ttls.err), 'unknown', 1, true) then
      error(ttls.err, 0)
    end
  end
  return {}
end

-- Returns a field's TTL. value and deadline are the results of readField.
local function getFieldTTL(key, field, value, deadline)
  if not value then
    return -2
  elseif deadline then
    return deadline - getServerTime()
  end
  return getNativeTTLs(key, {field})[1] or -1
end
