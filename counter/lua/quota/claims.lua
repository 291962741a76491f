-- Takes from several quotas, all or none.
--
--   keys              The key of each claim.
--   claims            Four values for each claim: amount, limit, maxTTL and window.
--   otherReceiptKeys  The receipt key of each claim after the first.
--   replacedReceipts  Empty, or for each claim '' or the content of a receipt that it may replace.
--
-- The remaining parameters are nil without a request id. The result, and the detail of a 'bound'
-- rejection, has three values for each claim: the old count, the PTTL, and the sequence number or
-- false. For a claim that is replayed they are the result in its receipt, false and false.
-- A rejection that concerns one claim is 'claim', its index, and then the tag and details.
local randomPage = ARGV[1]

-- Returns the result in the claim's receipt, or else nil and whether there is no receipt.
local function checkReceipt(receiptKey, fingerprint, replacedReceipt)
  local receipt = call('get', receiptKey)
  if not receipt or receipt == replacedReceipt then
    requirePermission('set', receiptKey, fingerprint)
    return nil, not receipt
  elseif receipt:sub(1, 32) ~= fingerprint then
    reject('reused', receipt)
  end
  return receipt:sub(33)
end

-- Calls check for the claim at index, and attributes a rejection or a key's error to that claim.
local function checkClaim(index, check, ...)
  local ok, first, second, third, fourth = pcall(check, ...)
  if ok then
    return first, second, third, fourth
  end
  local failure = first
  if type(failure) == 'table' and failure[1] then
    reject('claim', index, unpack(failure, 2))
  end
  local message = type(failure) == 'table' and failure.err or tostring(failure)
  if message:find('WRONGTYPE', 1, true) or message:find('NOPERM', 1, true) or message:find('ACL', 1, true) then
    reject('claim', index, 'error', message)
  end
  error(failure, 0)
end

local function run(keys, claims, otherReceiptKeys, replacedReceipts, firstReceiptKey, fingerprint, receiptTTL, isRetry)
  local results, needsExpiry, isAllowed = {}, {}, true
  for i = 1, #keys do
    local replayed, isMissing
    if fingerprint then
      replayed, isMissing = checkClaim(i, checkReceipt, otherReceiptKeys[i - 1] or firstReceiptKey, fingerprint, replacedReceipts[i])
    end
    if isMissing and isRetry then
      -- An earlier attempt may have been applied and its receipt evicted. Only INFO can rule that out.
      local stats = hasPermission('info', 'stats') and redis.pcall('info', 'stats')
      if type(stats) ~= 'string' or stats:find('evicted_keys:[1-9]') then
        reject('receipt missing')
      end
      isRetry = false
    end
    local used, remainingTTL, isWithinLimit = replayed, false, true
    if not replayed then
      used, remainingTTL, isWithinLimit, needsExpiry[i] = checkClaim(i, checkTake, keys[i], unpack(claims, 4 * i - 3, 4 * i))
    end
    results[3 * i - 2], results[3 * i - 1], results[3 * i] = used, remainingTTL, false
    isAllowed = isAllowed and isWithinLimit
  end
  if not isAllowed then
    reject('bound', results)
  end

  for i = 1, #keys do
    if results[3 * i - 1] then
      local amount, limit, maxTTL, window = unpack(claims, 4 * i - 3, 4 * i)
      local remainingTTL, sequence = commitTake(keys[i], amount, '1', maxTTL, window, randomPage, results[3 * i - 1], needsExpiry[i])
      results[3 * i - 1], results[3 * i] = remainingTTL, sequence
      if fingerprint then
        storeReceipt(otherReceiptKeys[i - 1] or firstReceiptKey, fingerprint, receiptTTL, results[3 * i - 2], remainingTTL, sequence, limit)
      end
    end
  end
  return results
end
