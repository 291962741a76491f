<%- /*
A receipt contains the 32-character fingerprint of the request and then its result. A rejected
call stores none.
*/ -%>

<% define "checkReceipt" %><% if .Once -%>
  local receipt = call('get', receiptKey)
  if receipt then
    if string.sub(receipt, 1, 32) ~= fingerprint then
      reject('reused', receipt)
    end
    error({'replayed', string.sub(receipt, 33)})
  end
  <%- if .Retry %>
  if not receipt then
    -- An earlier attempt may have been applied and its receipt evicted. Only INFO can rule that out.
    local stats = hasPermission('info', 'stats') and redis.pcall('info', 'stats')
    if type(stats) ~= 'string' or string.find(stats, 'evicted_keys:[1-9]') then
      reject('receipt missing')
    end
  end
  <%- end %>
  requirePermission('set', receiptKey, fingerprint)
<%- end %><% end %>

<% define "storeReceipt" %><% if .Once -%>
  write('set', receiptKey, fingerprint .. result1, 'px', receiptTTL)
<%- end %><% end %>
