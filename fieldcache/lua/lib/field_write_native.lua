-- Writes hash fields with native TTLs. field_write_emulated.lua has the same functions.
-- Each ttl is a decimal string in ms, and '0' means no TTL. To delete, use write('hdel', ...),
-- but never before a writeField: maxmemory applies only to the first write of a script.

-- expireCommand is 'hpexpire' or 'hexpire'.
local expireCommand, hasHSetEx = ARGV[1], ARGV[2] == '1'

-- Whether expireField has converted an emulated TTL since beginWrite.
local hasConvertedField

-- Returns the TTL that a field gets for ttl, as a number.
local function roundTTL(ttl)
  return expireCommand == 'hexpire' and math.ceil(ttl / 1000) * 1000 or tonumber(ttl)
end

-- Checks permissions. Call it after the call's reads and before its first write.
local function beginWrite(key, keyTTL)
  hasConvertedField = false
  if not hasHSetEx then
    -- HSET must not run unless expireCommand can follow. Without acl_check_cmd, HTTL shows
    -- that the server has not been replaced by one that lacks field TTLs.
    requirePermission(expireCommand, key, '1', 'fields', '1', '')
    if not rawget(redis, 'acl_check_cmd') then
      call('httl', key, 'fields', '1', '')
    end
  end
  prepareKeyTTL(key, keyTTL)
  if initialKeyTTL == -1 then
    getNativeTTLs(key, {''}) -- Fails now if updateKeyTTL would be denied.
  end
end

local function setNativeTTL(key, field, ttl)
  if expireCommand == 'hexpire' then
    recordFieldTTL(key, roundTTL(ttl))
    ttl = string.format('%d', roundTTL(ttl) / 1000)
  end
  write(expireCommand, key, ttl, 'fields', '1', field)
end

-- Stores a value and replaces the field's TTL.
local function writeField(key, field, value, ttl)
  recordFieldTTL(key, ttl)
  if not hasHSetEx then
    write('hset', key, field, value)
    if ttl ~= '0' then
      setNativeTTL(key, field, ttl)
    end
  elseif ttl == '0' then
    write('hsetex', key, 'fields', '1', field, value)
  else
    write('hsetex', key, 'px', ttl, 'fields', '1', field, value)
  end
end

-- Replaces the TTL of an existing field. value and deadline are the results of readField,
-- which also reclaims an expired field that HPEXPIRE would otherwise resurrect.
local function expireField(key, field, ttl, value, deadline)
  recordFieldTTL(key, ttl)
  if deadline then
    writeField(key, field, value, ttl)
    hasConvertedField = true
  elseif ttl == '0' then
    write('hpersist', key, 'fields', '1', field)
  else
    setNativeTTL(key, field, ttl)
  end
end

-- Call after the last write.
local function endWrite(key, keyTTL)
  updateKeyTTL(key, keyTTL, true)
  if not hasConvertedField or keyTTL ~= '0' then
    return
  end
  -- The key has the TTL that the emulation gave it, which a Cache without WithKeyTTL would never
  -- extend. The other emulated fields relied on that TTL to be freed, so they become native too.
  for _, field in ipairs(call('hlen', key) <= MAX_SCANNED_FIELDS and call('hkeys', key) or {}) do
    local value, deadline = readField(key, field)
    if deadline then
      writeField(key, field, value, string.format('%d', deadline - getServerTime()))
    elseif not value then
      write('hdel', key, field)
    end
  end
  write('persist', key)
end
