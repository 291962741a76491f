-- Rejects the call unless delta can be added to field. Returns the results of readField, with
-- '0' for an absent field. Only the bound in the direction of delta applies.
local function checkAdd(key, field, delta)
  local value, remainingTTL = readField(key, field)
  value = value or '0'
  if not isInteger(value) then
    reject('not integer', value, field)
  end
  local isNegative = delta:byte() == 45 -- '-'
  if isNegative and compareSum(value, delta, min) < 0 or not isNegative and delta ~= '0' and compareSum(value, delta, max) > 0 then
    repairFieldTTL(key, field, remainingTTL)
    repairTTLAndReject(key, kind, ttl, boundaries, 'bound', value, field)
  end
  return value, remainingTTL
end
