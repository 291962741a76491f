-- An expiry is three arguments:
--
--   kind        'none', 'window', 'idle' or 'calendar'.
--   ttl         The duration in ms. For a calendar, the remaining time by the client's clock.
--   boundaries  For a calendar, the Unix times in ms at which consecutive windows start.
--               The server's clock selects the window, so clients with clock skew agree on it.

-- Returns two values: the end of the window that contains now, or nil if boundaries has no such
-- window, and now itself. now defaults to TIME; if the ACL denies TIME, both values are nil.
local function findWindowEnd(boundaries, now)
  if not now then
    local time = hasPermission('time') and redis.pcall('time')
    if not time or time.err then
      return
    end
    now = time[1] * 1000 + math.floor(time[2] / 1000)
  end
  local hasStarted = false
  for boundary in string.gmatch(boundaries, '%d+') do
    if tonumber(boundary) > now then
      return hasStarted and boundary or nil, now
    end
    hasStarted = true
  end
  return nil, now
end

-- Verifies, before the first write, that applyExpiry will succeed. It rejects with 'clock' and
-- the server's time if that is outside boundaries.
local function prepareExpiry(key, kind, ttl, boundaries)
  requirePermission('pexpire', key, ttl)
  if kind == 'calendar' then
    requirePermission('pexpireat', key, ttl)
    local deadline, now = findWindowEnd(boundaries)
    if now and not deadline or not now and tonumber(ttl) <= 0 then
      reject('clock', now or false)
    end
  end
end

-- Reports whether a write to key must be followed by applyExpiry, and if so calls prepareExpiry.
local function checkExpiry(key, kind, ttl, boundaries)
  if kind == 'idle' or kind ~= 'none' and call('pttl', key) < 0 then
    prepareExpiry(key, kind, ttl, boundaries)
    return true
  end
  return false
end

-- Sets the TTL of an existing key.
local function applyExpiry(key, kind, ttl, boundaries)
  if kind == 'calendar' then
    local deadline, now = findWindowEnd(boundaries)
    if not now then
      -- Without TIME, derive the server's time from the TTL of a known deadline.
      local year2200 = '7258118400000'
      write('pexpireat', key, year2200)
      deadline = findWindowEnd(boundaries, year2200 - call('pttl', key))
    end
    if deadline then
      return write('pexpireat', key, deadline)
    end
  end
  write('pexpire', key, ttl)
end
