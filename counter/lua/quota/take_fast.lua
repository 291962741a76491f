-- The fast path of quota/take: the window is open, its TTL needs no change, and the sum is below 2^53.
local maxTTL = ARGV[2] ~= 'idle' and ARGV[1] + 0

local function runFastPath(key, amount, takeCount, limit)
  local remainingTTL = maxTTL and call('pttl', key) or 0
  local used = remainingTTL > 0 and remainingTTL <= maxTTL and call('hget', key, 'used')
  if not used or #used > 15 or #amount > 15 or not used:find('^[1-9]%d*$') then
    return
  elseif used + amount - limit > 0 then
    reject('bound', used, remainingTTL)
  end
  -- An invalid sequence number is detected only after this HINCRBY. run then overwrites it with HSET.
  requirePermission('hset', key, 'takes', '')
  local sequence = redis.pcall('hincrby', key, 'takes', takeCount)
  if type(sequence) == 'number' and sequence >= 2 ^ 36 and sequence < 2 ^ 53 then
    write('hincrby', key, 'used', amount)
    return used, remainingTTL, sequence
  end
end
