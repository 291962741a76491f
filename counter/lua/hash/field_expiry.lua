-- Field access for a handle with WithFieldExpiry. Requires lib/expiry, which describes the arguments.
local fieldKind, fieldTTL, fieldBoundaries = unpack(ARGV, 6, 8)

-- preparedKey is the last key that passed prepareFieldExpiry. fieldDeadline is the end of the
-- calendar window, or nil if the ACL denies TIME.
local preparedKey, fieldDeadline

-- Verifies, before the first write, that a field of key can be written and given a TTL.
local function prepareFieldExpiry(key)
  requirePermission('hset', key, '', '0')
  requirePermission('hincrby', key, '', '0')
  requirePermission('hpexpire', key, '1', 'fields', '1', '')
  if fieldKind == 'calendar' then
    requirePermission('hpexpireat', key, '1', 'fields', '1', '')
    local now
    fieldDeadline, now = findWindowEnd(fieldBoundaries)
    if now and not fieldDeadline or not now and tonumber(fieldTTL) <= 0 then
      reject('clock', now or false)
    end
  end
  preparedKey = key
end

-- Runs 'hp' .. command, where command is 'expire' or 'expireat'. Plain miniredis has only the
-- forms that take seconds.
local function expireField(command, key, field, millis)
  local ok, failure = pcall(write, 'hp' .. command, key, millis, 'fields', '1', field)
  if not ok then
    if not string.find(tostring(failure), '[Uu]nknown') then
      error(failure, 0)
    end
    write('h' .. command, key, string.format('%.0f', math.ceil(millis / 1000)), 'fields', '1', field)
  end
end

local function applyFieldExpiry(key, field)
  if fieldKind == 'calendar' and not fieldDeadline then
    -- Without TIME, derive the server's time from the TTL of a known deadline.
    local year2200 = '7258118400000'
    expireField('expireat', key, field, year2200)
    fieldDeadline = findWindowEnd(fieldBoundaries, year2200 - call('hpttl', key, 'fields', '1', field)[1])
  end
  if fieldDeadline then
    expireField('expireat', key, field, fieldDeadline)
  else
    expireField('expire', key, field, fieldTTL)
  end
end

-- Returns the value or false, and the HPTTL to pass to writeField. It fails on a server without
-- field TTLs. isOverwrite means that the write will be HSET.
local function readField(key, field, isOverwrite)
  local reply = redis.pcall('hpttl', key, 'fields', '1', field)
  local remainingTTL = reply[1]
  if not remainingTTL then
    local isMissing = string.find(reply.err, '[Uu]nknown')
    error(isMissing and "unknown command 'hpttl': WithFieldExpiry requires Redis 7.4 or Valkey 9" or reply.err, 0)
  end
  if preparedKey ~= key and (remainingTTL <= 0 or fieldKind == 'idle') then
    prepareFieldExpiry(key)
  elseif isOverwrite then
    requirePermission('hpexpire', key, '1', 'fields', '1', '')
  end
  -- HGET still returns a field in the millisecond of its deadline, where HPTTL reports it expired.
  return (remainingTTL > 0 or remainingTTL == -1) and call('hget', key, field), remainingTTL
end

-- Runs command, which is 'hincrby' or 'hset', and sets or preserves the field's TTL.
local function writeField(command, key, field, argument, remainingTTL)
  -- HSET replaces an expired value that the server has not reclaimed.
  write((remainingTTL > 0 or remainingTTL == -1) and command or 'hset', key, field, argument)
  if remainingTTL <= 0 or fieldKind == 'idle' then
    applyFieldExpiry(key, field)
  elseif command == 'hset' then
    expireField('expire', key, field, string.format('%.0f', remainingTTL)) -- HSET has cleared it.
  end
end

-- Sets a missing TTL before a bound rejection, which would otherwise repeat forever.
local function repairFieldTTL(key, field, remainingTTL)
  if remainingTTL == -1 then
    applyFieldExpiry(key, field)
  end
end
