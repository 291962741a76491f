-- Keeps the key's TTL at least as long as keyTTL and as the TTL of each field (WithKeyTTL).
-- A keyTTL of '0' leaves the key's TTL unchanged.

-- No call reads every field of a larger hash.
local MAX_SCANNED_FIELDS = 2000

-- The PTTL of the key before the current call's first write, or -2 if keyTTL is '0'; and the
-- longest TTL that the call has given a field, where math.huge stands for no TTL.
local initialKeyTTL, longestFieldTTL

-- Call before the first write.
local function prepareKeyTTL(key, keyTTL)
  initialKeyTTL, longestFieldTTL = -2, 0
  if keyTTL ~= '0' then
    initialKeyTTL = call('pttl', key)
    requirePermission('pexpire', key, keyTTL)
    if initialKeyTTL == -1 then
      requirePermission('hlen', key)
      requirePermission('hkeys', key)
    end
  end
end

-- Call before giving a field the TTL ttl.
local function recordFieldTTL(key, ttl)
  if ttl == '0' then
    longestFieldTTL = math.huge
    if initialKeyTTL >= 0 then
      requirePermission('persist', key)
    end
  elseif ttl + 0 > longestFieldTTL then
    longestFieldTTL = ttl + 0
  end
end

-- Call after the last write.
local function updateKeyTTL(key, keyTTL, hasNativeTTLs)
  if keyTTL == '0' or longestFieldTTL == 0 then
    return
  elseif longestFieldTTL == math.huge then
    if initialKeyTTL >= 0 then
      write('persist', key)
    end
    return
  end
  local ttl = math.max(longestFieldTTL, tonumber(keyTTL))
  if initialKeyTTL == -1 then
    -- The first TTL of an existing key must outlast every field.
    if call('hlen', key) > MAX_SCANNED_FIELDS then
      return
    end
    local fields = call('hkeys', key)
    local nativeTTLs = hasNativeTTLs and getNativeTTLs(key, fields) or {}
    for i, field in ipairs(fields) do
      local fieldTTL = nativeTTLs[i] or -1
      if fieldTTL == -1 then
        local deadline = parseDeadline(call('hget', key, field))
        if not deadline then
          return
        end
        fieldTTL = deadline - getServerTime()
      end
      ttl = math.max(ttl, fieldTTL + ttlTolerance)
    end
  end
  if initialKeyTTL < ttl then
    write('pexpire', key, string.format('%d', ttl))
  end
end
