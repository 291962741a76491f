-- Stores the receipt of one claim: the fingerprint, then '<old count> <PTTL> <sequence> <limit>'.
local function storeReceipt(receiptKey, fingerprint, receiptTTL, used, remainingTTL, sequence, limit)
  -- '%d' is twice as fast as '%.0f', but limited to 2^31 on a 32-bit server.
  local format, low = remainingTTL < 2 ^ 31 and ' %d %d%08d ' or ' %.0f %d%08d ', sequence % 1e8
  write('set', receiptKey, fingerprint .. used .. format:format(remainingTTL, (sequence - low) / 1e8, low) .. limit, 'px', receiptTTL)
end
