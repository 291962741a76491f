<%- /* Runs independent calls. The reply is a list of the results, or the one status table, of each call. */ -%>
<% template "runtime.lua" . %>
<%- if .FastPath %>
<% .FastPath %>
-- Most script runs need only the fast path, so the closures of run are created on first use.
local cachedRun

local function defineRun()
<% .Source %>
  return run
end
<%- else %>
<% .Source %>
<%- end %>

local replies, replyCount = {nil, nil, nil, nil}, 0 -- The nils preallocate the table.
local keyIndex, argIndex, argIndexBeforeCall = 0, <% .SharedArgCount %>, <% .SharedArgCount %>

-- One pcall for the whole run is cheaper than one for each call. After a rejection or an error,
-- this is called again with that failure, records it, and continues with the next call.
local function applyRemainingCalls(failure)
  if failure then
    local reply = getFailureReply(failure)
    if reply.err then
      return reply
    end
    replyCount = replyCount + 1
    replies[replyCount] = reply
  end
  local KEYS, ARGV = KEYS, ARGV
  local keyCount, argCount = #KEYS, #ARGV
  while keyIndex < keyCount do
    if argIndex == argCount then
      argIndex = argIndexBeforeCall
    end
    writeCountBeforeCall, argIndexBeforeCall = writeCount, argIndex
<% .Bind %>
    <% template "checkReceipt" . %>
    <%- if .FastPath %>
    local <% .Results %> = runFastPath(<% .Params %>)
    if not result1 then
      cachedRun = cachedRun or defineRun()
      <% .Results %> = cachedRun(<% .Params %>)
    end
    <%- else %>
    local <% .Results %> = run(<% .Params %>)
    <%- end %>
    <% template "storeReceipt" . %>
    <%- if eq .ResultCount 1 %>
    if type(result1) == 'table' then
      result1 = {'list', result1}
    end
    <%- end %>
    <%- range .ResultNames %>
    replyCount = replyCount + 1
    replies[replyCount] = <% . %> or false
    <%- end %>
  end
  return replies
end

local ok, result
repeat
  ok, result = pcall(applyRemainingCalls, result)
until ok
return result
