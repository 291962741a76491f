-- Adds delta to field within the bounds, and returns the old value.
local function run(key, field, delta)
  local oldValue, remainingTTL = checkAdd(key, field, delta)
  local needsExpiry = checkExpiry(key, kind, ttl, boundaries)
  writeField('hincrby', key, field, delta, remainingTTL)
  if needsExpiry then
    applyExpiry(key, kind, ttl, boundaries)
  end
  return oldValue
end
