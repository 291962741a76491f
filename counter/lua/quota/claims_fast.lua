-- The fast path of quota/claims: no claim has a receipt, and each is within its limit, meets the
-- conditions of quota/take_fast and has a valid sequence number. Reads use redis.pcall, so that run
-- attributes their errors to a claim. quota/window explains the number formats.
local function runFastPath(keys, claims, otherReceiptKeys, _, firstReceiptKey, fingerprint, receiptTTL, isRetry)
  if isRetry then
    return
  end
  -- The nils preallocate the tables for three claims.
  local results, totals, tryCall = {nil, nil, nil, nil, nil, nil, nil, nil, nil}, {nil, nil, nil}, redis.pcall
  for i = 1, #keys do
    local key, amount = keys[i], claims[4 * i - 3]
    local remainingTTL = claims[4 * i] ~= 'idle' and call('pttl', key) or 0
    if remainingTTL <= 0 or remainingTTL > claims[4 * i - 1] + 0 then
      return
    end
    local stored = tryCall('hmget', key, 'used', 'takes') or {}
    local used, sequence = stored[1], (tonumber(stored[2] or 0) or 0) + 1
    if not used or #used > 15 or #amount > 15 or not used:find('^[1-9]%d*$') or not (sequence >= 2 ^ 36 and sequence < 2 ^ 53) then
      return
    end
    totals[i] = used + amount
    if totals[i] - claims[4 * i - 2] > 0 or i > 1 and not hasPermission('hset', key, 'used', amount) then
      return
    end
    local receiptKey = otherReceiptKeys[i - 1] or firstReceiptKey
    if receiptKey and (tryCall('get', receiptKey) or not hasPermission('set', receiptKey, fingerprint)) then
      return
    end
    results[3 * i - 2], results[3 * i - 1], results[3 * i] = used, remainingTTL, sequence
  end
  for i = 1, #keys do
    local total, sequence = totals[i], results[3 * i]
    local low = sequence % 1e8
    write('hset', keys[i], 'used', (total < 2 ^ 31 and '%d' or '%.0f'):format(total), 'takes', ('%d%08d'):format((sequence - low) / 1e8, low))
    if fingerprint then
      storeReceipt(otherReceiptKeys[i - 1] or firstReceiptKey, fingerprint, receiptTTL, results[3 * i - 2], results[3 * i - 1], sequence, claims[4 * i - 2])
    end
  end
  return results
end
