-- Settles a format 1 ticket at most once. It is valid while the field 'window' equals windowID.
-- The field 'refund:<takeID>' marks it as settled, and contains refundAmount, which is -delta.
local function run(key, windowID, takeID, delta, refundAmount)
  local storedCount, storedWindowID, storedRefund = unpack(call('hmget', key, 'used', 'window', 'refund:' .. takeID))
  if storedWindowID ~= windowID or storedRefund then
    reject('not settleable')
  end
  local used = storedCount or '0'
  checkAdjustment(key, used, delta)
  write('hset', key, 'refund:' .. takeID, refundAmount)
  applyAdjustment(key, used, delta)
end
