-- The fast path of add.lua, for the cases that record nothing in the checkout log: increasing a
-- line, and creating one in a cart that has a free line and no open order. Requires lib/add_fast.
local function runFastPath(key, logKey, item, delta)
  if delta + 0 <= 0 then
    return
  end
  local ARGV, storedValue = ARGV, call('hget', key, item) -- settings.lua names the shared arguments.
  if storedValue == '0' or not storedValue and (call('hlen', key) >= ARGV[2] + 0 or call('hget', logKey, 'now')) then
    return
  end
  return tryFastAdd(key, item, delta, storedValue or '0', 1, ARGV[1] + 0, ARGV[3], ARGV[4])
end
