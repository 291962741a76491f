-- The fast path of hash/add for a handle without bounds or expiry. The sum of two integers of at
-- most 18 characters cannot overflow int64.
local function runFastPath(key, field, delta)
  local oldValue = call('hget', key, field) or '0'
  if #oldValue < 19 and #delta < 19 and (oldValue == '0' or oldValue:find('^%-?[1-9]%d*$')) then
    write('hincrby', key, field, delta)
    return oldValue
  end
end
