-- Adds a transfer's lines to its destination if the receipt is pending, or cancels the transfer if
-- lines is empty. It stores the result in the receipt, without a TTL, and returns it: the encoded
-- overflow or 'cancelled'. Any later call returns the same result, or 'lost' without a receipt.
local function run(key, logKey, lines, receiptKey, fingerprint)
  local receipt = call('get', receiptKey)
  local result, needsExpiry = receipt and string.sub(receipt, #fingerprint + 1) or 'lost', false
  if result ~= 'awaited' then
    return result
  end
  requirePermission('set', receiptKey, '')
  if #lines == 0 then
    result = 'cancelled'
  else
    result, needsExpiry = addLines(key, logKey, lines)
  end
  write('set', receiptKey, fingerprint .. result)
  if needsExpiry then
    applyExpiry(key, kind, ttl, boundaries)
  end
  return result
end
