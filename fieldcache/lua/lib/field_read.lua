-- Reads hash fields whose TTL is native or emulated. header.go defines the stored format.

local RESERVED_PREFIX = '__rediskit__:'

local serverTime

-- Returns the Unix time in ms. All calls of one script run see the same time.
local function getServerTime()
  if not serverTime then
    local time = call('time')
    serverTime = time[1] * 1000 + math.floor(time[2] / 1000)
  end
  return serverTime
end

-- Returns the deadline in the header of a stored value, or nil if it has none.
local function parseDeadline(stored)
  if stored and string.byte(stored, 1) == 255 then
    local deadline = tonumber(string.match(stored, '^\255rk:ttl:(%d%d%d%d%d%d%d%d%d%d%d%d%d%d):') or '0', 10)
    if deadline > 0 then
      return deadline
    end
  end
  return nil
end

-- Returns a field's value, or false if it is missing or expired. The second result is the
-- deadline of an emulated TTL, or nil.
local function readField(key, field)
  local stored = call('hget', key, field)
  local deadline = parseDeadline(stored)
  if not deadline then
    return stored, nil
  elseif deadline <= getServerTime() then
    return false, nil
  end
  return string.sub(stored, 24), deadline
end
