-- Adds to several fields within the bounds, all or none, and returns their old values separated
-- by spaces. fieldDeltas alternates fields and deltas.
local function run(key, fieldDeltas)
  local oldValues, remainingTTLs = {}, {}
  for i = 1, #fieldDeltas / 2 do
    oldValues[i], remainingTTLs[i] = checkAdd(key, fieldDeltas[2 * i - 1], fieldDeltas[2 * i])
  end
  local needsExpiry = checkExpiry(key, kind, ttl, boundaries)
  for i = 1, #oldValues do
    writeField('hincrby', key, fieldDeltas[2 * i - 1], fieldDeltas[2 * i], remainingTTLs[i])
  end
  if needsExpiry then
    applyExpiry(key, kind, ttl, boundaries)
  end
  return joinStrings(oldValues, ' ')
end
