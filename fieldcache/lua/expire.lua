-- Returns the ms until deadline by the server's clock. If the ACL denies TIME, it reads the
-- TTL of a temporary field, whose name cannot be a lease field's.
local function getTimeUntil(key, deadline)
  if hasPermission('time') or not hasPermission('hpexpireat', key, deadline, 'fields', '1', '') then
    return deadline - getServerTime()
  end
  local field = RESERVED_PREFIX .. RESERVED_PREFIX
  requirePermission('hpttl', key, 'fields', '1', field)
  requirePermission('hdel', key, field)
  write('hset', key, field, '')
  if write('hpexpireat', key, deadline, 'fields', '1', field)[1] == 2 then
    return 0
  end
  local ttl = call('hpttl', key, 'fields', '1', field)[1]
  write('hdel', key, field)
  return ttl
end

-- Evaluates a condition of HEXPIRE. A currentTTL of -1 counts as the longest.
local function meetsCondition(condition, currentTTL, ttl)
  if currentTTL == -1 then
    return condition == 'nx' or condition == 'lt'
  end
  return condition == 'xx' or condition == 'gt' and ttl > currentTTL or condition == 'lt' and ttl < currentTTL
end

-- Replaces the TTL of each field that meets condition, and returns an Outcome for each.
-- deadline, unless '0', overrides ttl. If both are '0', the TTL is removed.
local function run(key, keyTTL, ttl, deadline, condition, fields)
  beginWrite(key, keyTTL)
  if deadline ~= '0' then
    local remaining = getTimeUntil(key, deadline)
    if remaining <= 0 then
      reject('deadline passed')
    end
    ttl = string.format('%d', remaining)
  end
  local outcomes = {}
  for i, field in ipairs(fields) do
    local value, oldDeadline = readField(key, field)
    if not value then
      outcomes[i] = 'absent'
    elseif condition == '' or meetsCondition(condition, getFieldTTL(key, field, value, oldDeadline), roundTTL(ttl)) then
      expireField(key, field, ttl, value, oldDeadline)
      outcomes[i] = 'changed'
    else
      outcomes[i] = 'unchanged'
    end
  end
  endWrite(key, keyTTL)
  return outcomes
end
