-- Performs a receiptAction of cart_transfer_ops.go. key is the destination, and only routes the script.
local function run(key, action, receiptKey, fingerprint)
  if action == 'delete' then
    write('del', receiptKey)
  elseif action == 'expire' then
    write('pexpire', receiptKey, recordTTL)
  else
    write('set', receiptKey, fingerprint, 'xx', 'keepttl')
  end
  return ''
end
