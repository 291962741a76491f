-- Stores leaseText, with ttl, if the field has no value or has the one whose digest is replaces.
-- Unless refreshWindow is '0', the lease is for refreshing that value, whose TTL must be at most
-- refreshWindow. Returns the number of consecutive failed refreshes, or rejects with
-- 'cached' and the value, 'held' and the holder's token, 'not found' or 'not due'.
local function run(key, keyTTL, field, leaseText, ttl, replaces, refreshWindow)
  local value, deadline = readField(key, field)
  local current, holder = readLeaseField(key, field)
  local lease, isRefresh, failureCount = parseLease(leaseText, tonumber(ttl)), refreshWindow ~= '0', 0

  if isRefresh then
    local markerFailureCount, markerWindow = string.match(current or '', '^refresh:(%d+):(%-?%d+)$')
    local window = math.min(tonumber(refreshWindow), tonumber(markerWindow or refreshWindow))
    lease.remainingValueTTL, failureCount = getFieldTTL(key, field, value, deadline), tonumber(markerFailureCount or '0')
    if lease.remainingValueTTL < 0 or lease.remainingValueTTL > window or not hasDigest(value, replaces) then
      reject('not due')
    end
  elseif value and not hasDigest(value, replaces) then
    reject('cached', value)
  elseif current == NOT_FOUND then
    reject('not found')
  end

  local format1Token = current and parseFormat1Lease(current)
  if format1Token then
    reject('held', format1Token)
  end
  if holder and (holder.remainingHeartbeat or 1) > 0 and not isStaleRefresh(holder, key, field, value, deadline) then
    -- No caller waits for a refresh, so it does not take over from a live process.
    if holder.remainingDuration > 0 or isRefresh then
      reject('held', holder.token)
    end
    -- With equal durations, the loads of a slow source would take over from each other indefinitely.
    lease.duration = math.max(lease.duration, math.min(2 * holder.duration, 10 * lease.duration))
    lease.remainingDuration = lease.duration
  end
  writeLease(key, keyTTL, field, lease, ttl)
  return failureCount
end
