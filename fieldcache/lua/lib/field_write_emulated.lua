-- The functions of field_write_native.lua for a server without HEXPIRE. A field's deadline
-- is stored in a header before its value, which readField checks.

-- The number of writeField calls since beginWrite.
local writtenFieldCount

local roundTTL = tonumber

local function beginWrite(key, keyTTL)
  writtenFieldCount = 0
  prepareKeyTTL(key, keyTTL)
end

local function expireField(key, field, ttl, value)
  recordFieldTTL(key, ttl)
  if ttl ~= '0' then
    value = string.format('\255rk:ttl:%014d:', getServerTime() + ttl) .. value
  end
  write('hset', key, field, value)
end

local function writeField(key, field, value, ttl)
  if writtenFieldCount == 0 and initialKeyTTL ~= -2 then
    -- These are for reclaimExpiredFields.
    getServerTime()
    requirePermission('hrandfield', key)
    requirePermission('hdel', key, field)
    requirePermission('persist', key)
  end
  expireField(key, field, ttl, value)
  writtenFieldCount = writtenFieldCount + 1
end

-- Deletes the expired fields of a random sample, and repeats while it finds any, like the
-- active expiry of Redis. A call reads at most 200 fields plus 10 for each field that it
-- wrote, and takes no further sample after 1 MiB.
local function reclaimExpiredFields(key)
  local sampleSize = math.min(5 * writtenFieldCount, 1000)
  local remainingFields, remainingBytes = 200 + 10 * writtenFieldCount, 1048576
  repeat
    local sample, expired = redis.pcall('hrandfield', key, sampleSize, 'withvalues'), {}
    if sample.err then
      -- Redis 6.0 has no HRANDFIELD. The clock's microseconds serve as a random cursor.
      sample = call('hscan', key, call('time')[2], 'count', sampleSize)[2]
    end
    for i = 2, #sample, 2 do
      local deadline = parseDeadline(sample[i])
      if not deadline then
        recordFieldTTL(key, '0') -- The key must not expire while it has a field without a TTL.
      elseif deadline <= serverTime then
        expired[#expired + 1] = sample[i - 1]
      end
      remainingBytes = remainingBytes - #sample[i]
    end
    if #expired == 0 then
      return
    end
    write('hdel', key, unpack(expired))
    remainingFields = remainingFields - sampleSize
  until remainingFields < sampleSize or remainingBytes < 0
end

local function endWrite(key, keyTTL)
  -- A key that did not exist has only the fields that this call wrote.
  if writtenFieldCount > 0 and initialKeyTTL ~= -2 then
    reclaimExpiredFields(key)
  end
  updateKeyTTL(key, keyTTL, false)
end
