-- Cart.Clear: deletes a cart and its transfer record. It returns that record, or '', so that the
-- caller can set the TTL of the transfer's receipt.
local function run(key, logKey, transferKey)
  call('hlen', key) -- Fails if key is not a hash.
  local logTime, transferRecord = getLogTime(logKey), call('get', transferKey)
  write('del', key, transferKey)
  if logTime then
    recordMinimum(logKey, logTime, 'low', '0')
  end
  return transferRecord or ''
end
