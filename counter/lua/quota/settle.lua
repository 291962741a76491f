-- Settles the take with the given sequence number at most once, by adding delta to the count.
--
-- A page is a field 'settled:<page>' with one bit for each of 1,024 takes, set when that take is
-- settled. The quota keeps the latest retainedPageCount pages, starting at the page in 'oldest'.
-- A sequence number outside them has expired or belongs to another window.
local retainedPageCount = tonumber(ARGV[1])
local takesPerPage = 1024

local function getPageField(page)
  return string.format('settled:%.0f', page)
end

-- Returns the field of the take's page and its value with the take's bit set. It rejects the call
-- if that bit is already set.
local function setSettledBit(key, sequence)
  local field = getPageField(math.floor(sequence / takesPerPage))
  local bitmap = call('hget', key, field) or string.rep('\0', takesPerPage / 8)
  local index, mask = math.floor(sequence % takesPerPage / 8) + 1, 2 ^ (sequence % 8)
  local byte = bitmap:byte(index)
  if math.floor(byte / mask) % 2 == 1 then
    reject('not settleable')
  end
  return field, bitmap:sub(1, index - 1) .. string.char(byte + mask) .. bitmap:sub(index + 1)
end

-- receiptKeys contains the take's receipt key if this is the refund of a take with a request id.
local function run(key, receiptKeys, sequence, delta)
  local stored = call('hmget', key, 'used', 'takes', 'oldest')
  local used, lastSequence, oldestPage = stored[1] or '0', tonumber(stored[2] or '0'), tonumber(stored[3] or '0')
  local newOldestPage = math.max(oldestPage, math.floor(lastSequence / takesPerPage) - retainedPageCount)
  if tonumber(sequence) > lastSequence or tonumber(sequence) < newOldestPage * takesPerPage then
    reject('not settleable')
  end
  local field, bitmap = setSettledBit(key, tonumber(sequence))
  checkAdjustment(key, used, delta)
  if newOldestPage > oldestPage then
    requirePermission('hdel', key, field)
  end
  -- If the request id has been used again, the receipt has another take's sequence number.
  local receipt = receiptKeys[1] and call('get', receiptKeys[1])
  local shouldMarkReceipt = receipt and receipt:find(' ' .. sequence .. ' ', 1, true)
  if shouldMarkReceipt then
    requirePermission('set', receiptKeys[1], '')
  end

  write('hset', key, field, bitmap)
  applyAdjustment(key, used, delta)
  -- Deleting the receipt would let a delayed attempt of the refunded take apply again.
  if shouldMarkReceipt then
    write('set', receiptKeys[1], 'refunded ' .. receipt, 'keepttl')
  end
  if newOldestPage > oldestPage then
    write('hset', key, 'oldest', string.format('%.0f', newOldestPage))
    for page = oldestPage, math.min(newOldestPage - 1, oldestPage + retainedPageCount) do
      write('hdel', key, getPageField(page))
    end
  end
end
