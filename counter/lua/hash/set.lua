-- Stores value in field, which must be absent or an integer. If isRepair is '1', its value must
-- instead equal invalidValue.
local function run(key, field, value, isRepair, invalidValue)
  local oldValue, remainingTTL = readField(key, field, true)
  if isRepair == '1' then
    if oldValue ~= invalidValue then
      reject('changed')
    end
  elseif oldValue and not isInteger(oldValue) then
    reject('not integer', oldValue, field)
  end
  local needsExpiry = checkExpiry(key, kind, ttl, boundaries)
  writeField('hset', key, field, value, remainingTTL)
  if needsExpiry then
    applyExpiry(key, kind, ttl, boundaries)
  end
end
