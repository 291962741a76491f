-- A quota is a hash. 'used' is its count, and 'takes' is the sequence number of its latest take.
-- Each window starts at a random number in [2^36, 2^53), so the number also identifies the window.
--
-- Two arguments describe a window. maxTTL is the longest valid TTL in ms. window is 'window' or
-- 'idle', whose duration is maxTTL, or for a calendar '<ttl> <boundaries>' as in lib/expiry.
-- Requires lib/integer and lib/expiry.

-- Returns the kind, ttl and boundaries of lib/expiry.
local function decodeWindow(maxTTL, window)
  if window == 'window' or window == 'idle' then
    return window, maxTTL
  end
  return 'calendar', window:match('^(%S+) (.*)$')
end

-- Sets the TTL of key, whose PTTL is remainingTTL, and returns the new PTTL.
local function renewWindow(key, remainingTTL, kind, ttl, boundaries)
  if kind ~= 'calendar' then
    write('pexpire', key, ttl)
    return tonumber(ttl)
  end
  -- If the server's time is outside boundaries, an existing TTL is kept.
  applyExpiry(key, kind, remainingTTL > 0 and string.format('%.0f', remainingTTL) or ttl, boundaries)
  return call('pttl', key)
end

-- Returns the count, the PTTL, whether amount is within limit, and whether commitTake must set the TTL.
local function checkTake(key, amount, limit, maxTTL, window)
  -- Redis keeps a key during the millisecond of its deadline, where PTTL is 0. The window ends
  -- at the start of that millisecond, so that a caller who waits for ResetsIn finds a new one.
  local remainingTTL = call('pttl', key)
  local isOpen = remainingTTL > 0 or remainingTTL == -1
  local used = isOpen and call('hget', key, 'used') or '0'
  if used ~= '0' and not isInteger(used) then
    reject('not integer', used, 'used')
  end

  -- Other code may have set no TTL, and an earlier configuration a longer one. Even a rejected
  -- take repairs that, because an exhausted quota would otherwise not reset.
  local hasInvalidTTL = remainingTTL == -1 or remainingTTL > tonumber(maxTTL)
  local isWithinLimit = compareSum(used, amount, limit) <= 0
  local needsExpiry = hasInvalidTTL or isWithinLimit and (not isOpen or window == 'idle')
  if needsExpiry then
    prepareExpiry(key, decodeWindow(maxTTL, window))
  end
  if not isWithinLimit then
    return used, hasInvalidTTL and renewWindow(key, remainingTTL, decodeWindow(maxTTL, window)) or remainingTTL, false
  end

  -- Any command of commitTake may follow a write for another claim.
  requirePermission('hset', key, 'takes', '')
  if isOpen then
    requirePermission('hincrby', key, 'used', amount)
  elseif remainingTTL == 0 then
    requirePermission('hgetall', key)
    requirePermission('hdel', key, '')
  end
  return used, remainingTTL, true, needsExpiry
end

-- Applies takeCount takes whose sum is amount. Returns the PTTL and the sequence number of the last
-- take. A new sequence starts near the page randomPage; quota/settle describes pages.
local function commitTake(key, amount, takeCount, maxTTL, window, randomPage, remainingTTL, needsExpiry)
  local isOpen, hasSequence, sequence = remainingTTL > 0 or remainingTTL == -1, false, nil
  if isOpen then
    write('hincrby', key, 'used', amount)
    -- An error here would leave a TakeAll partly applied, so a corrupt sequence is restarted.
    sequence = redis.pcall('hincrby', key, 'takes', takeCount)
    hasSequence = type(sequence) == 'number' and sequence >= 2 ^ 36 and sequence < 2 ^ 53
  end
  if not hasSequence then
    -- writeCount separates the windows that one run opens, so a ticket is valid for one key only.
    local page = randomPage + writeCount * 2 ^ 26
    sequence = page * 1024 + takeCount
    -- '%d' is twice as fast as '%.0f', but limited to 2^31 on a 32-bit server.
    local takes = string.format('%d%08d', (sequence - sequence % 1e8) / 1e8, sequence % 1e8)
    local oldest = string.format('%d%08d', (page - page % 1e8) / 1e8, page % 1e8)
    if isOpen then
      write('hset', key, 'takes', takes, 'oldest', oldest)
    else
      write('hset', key, 'used', amount, 'takes', takes, 'oldest', oldest)
    end
  end
  if remainingTTL == 0 then
    -- Delete the ended window's other fields. DEL before HSET would bypass maxmemory, and on a
    -- migrating slot would make HSET fail.
    local entries = call('hgetall', key)
    for i = 1, #entries, 2 do
      if entries[i] ~= 'used' and entries[i] ~= 'takes' and entries[i] ~= 'oldest' then
        write('hdel', key, entries[i])
      end
    end
  end
  if needsExpiry then
    remainingTTL = renewWindow(key, remainingTTL, decodeWindow(maxTTL, window))
  end
  return remainingTTL, sequence
end
