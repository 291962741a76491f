-- Changes the count of a quota for a settlement. Requires lib/integer.

local function checkAdjustment(key, used, delta)
  if not isInteger(used) then
    reject('not integer', used, 'used')
  elseif compareSum(used, delta, '9223372036854775807') > 0 then
    reject('bound', used, 'used')
  end
  requirePermission('hincrby', key, 'used', delta)
end

-- Adds delta to the count, with a minimum of zero.
local function applyAdjustment(key, used, delta)
  if compareSum(used, delta, '0') < 0 then
    write('hset', key, 'used', '0')
  else
    write('hincrby', key, 'used', delta)
  end
end
