<%- /* Runs one call. The reply is that of batch.lua, except that a scalar is not wrapped in a list. */ -%>
<% template "runtime.lua" . %>
local function applyCall()
  local KEYS, ARGV, keyIndex, argIndex = KEYS, ARGV, 0, <% .SharedArgCount %>
<% .Bind %>
  <% template "checkReceipt" . %>
  local <% .Results %>
  <%- if .FastPath %>
  do
<% .FastPath %>
    <% .Results %> = runFastPath(<% .Params %>)
  end
  <%- end %>
  if not result1 then
<% .Source %>
    <% .Results %> = run(<% .Params %>)
  end
  <% template "storeReceipt" . %>
<%- if gt .ResultCount 1 %>
  return {<% range .ResultNames %><% . %> or false, <% end %>}
<%- else if .Once %>
  return result1
<%- else %>
  return type(result1) == 'table' and {{'list', result1}} or result1
<%- end %>
end

local ok, reply = pcall(applyCall)
if ok then
  return reply
end
reply = getFailureReply(reply)
return reply.err and reply or {reply}
