-- Adds delta to a field whose value is oldValue, and returns oldValue. It returns nil and writes
-- nothing unless both have at most 15 characters, oldValue is an integer >= 0, the sum is
-- between the numbers min and max, and no calendar expiry has to be set.
local function tryFastAdd(key, field, delta, oldValue, min, max, kind, ttl)
  if #oldValue > 15 or #delta > 15 or oldValue ~= '0' and not oldValue:find('^[1-9]%d*$') then
    return
  end
  local sum = oldValue + delta
  if sum < min or sum > max then
    return
  end
  local needsExpiry = kind == 'idle' or kind ~= 'none' and call('pttl', key) < 0
  if needsExpiry then
    if kind == 'calendar' then
      return
    end
    requirePermission('pexpire', key, ttl)
  end
  write('hincrby', key, field, delta)
  if needsExpiry then
    call('pexpire', key, ttl)
  end
  return oldValue
end
