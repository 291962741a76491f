-- The lease field of a field is RESERVED_PREFIX .. field. It contains one of these, in ms:
--
--   not found
--   refresh:<failure count>:<window>
--   lease:<token>:<duration>:<duration end>:<value end>:<heartbeat end>
--
-- A refresh marker defers refreshes until the value's TTL is at most <window>.
--
-- Another caller may take a lease over after <duration end> or <heartbeat end>. <value end> is
-- the expiry of the value that is being refreshed, and is empty for other loads. An ACL may deny
-- TIME, so each end is stored as the TTL that the lease field will have at that time. A lease
-- of format 2 has no <heartbeat end>, and omits an empty <value end>.

local NOT_FOUND = 'not found'

-- Returns the lease in text with the time remaining until each end, or nil if text is not a
-- lease. ttl is the TTL of the lease field.
local function parseLease(text, ttl)
  local token, duration, durationEnd, valueEnd, heartbeatEnd = string.match(text, '^lease:(%w+):(%d+):(%-?%d+):?(%-?%d*):?(%-?%d*)$')
  return token and {
    token = token,
    duration = tonumber(duration),
    remainingDuration = ttl - tonumber(durationEnd),
    remainingValueTTL = tonumber(valueEnd) and ttl - tonumber(valueEnd),
    remainingHeartbeat = tonumber(heartbeatEnd) and ttl - tonumber(heartbeatEnd),
  }
end

-- Returns the contents of the lease field, or false, and the result of parseLease.
local function readLeaseField(key, field)
  local text, deadline = readField(key, RESERVED_PREFIX .. field)
  if not text or string.sub(text, 1, 6) ~= 'lease:' then
    return text, nil
  end
  return text, parseLease(text, getFieldTTL(key, RESERVED_PREFIX .. field, text, deadline))
end

-- Reports whether lease is for a refresh whose value has a different expiry now. That detects
-- Expire, Persist, and a write or HDEL by another program. value and deadline are from readField.
local function isStaleRefresh(lease, key, field, value, deadline)
  if not lease.remainingValueTTL then
    return false
  end
  local ttl = getFieldTTL(key, field, value, deadline)
  if ttl == -2 then
    return lease.remainingValueTTL > ttlTolerance
  end
  return ttl == -1 or math.abs(ttl - lease.remainingValueTTL) > ttlTolerance
end

local function writeLeaseField(key, keyTTL, field, text, ttl)
  beginWrite(key, keyTTL)
  writeField(key, RESERVED_PREFIX .. field, text, ttl)
  endWrite(key, keyTTL)
end

local function writeLease(key, keyTTL, field, lease, ttl)
  local actualTTL = roundTTL(ttl)
  local valueEnd = lease.remainingValueTTL and string.format('%d', actualTTL - lease.remainingValueTTL) or ''
  writeLeaseField(key, keyTTL, field, string.format('lease:%s:%d:%d:%s:%d',
    lease.token, lease.duration, actualTTL - lease.remainingDuration, valueEnd, actualTTL - lease.remainingHeartbeat), ttl)
end

-- digest is a SHA-1, or '' to match no value.
local function hasDigest(value, digest)
  return digest ~= '' and redis.sha1hex(value) == digest
end
