-- Applies takeCount takes whose sum is amount, in the handle's window. Returns the old count, the
-- PTTL and the sequence number of the last take.
local maxTTL, window, randomPage = ARGV[1], ARGV[2], ARGV[3]

local function run(key, amount, takeCount, limit)
  local used, remainingTTL, isWithinLimit, needsExpiry = checkTake(key, amount, limit, maxTTL, window)
  if not isWithinLimit then
    reject('bound', used, remainingTTL)
  end
  return used, commitTake(key, amount, takeCount, maxTTL, window, randomPage, remainingTTL, needsExpiry)
end
