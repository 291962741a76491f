<%- /*
Every script starts with this file. An operation may use:

  call(command, ...)               Runs a command that changes no data, or follows a write.
  write(command, ...)              Runs a command that changes data. An error after it is
                                   reported as an unknown outcome.
  writeCount                       The number of write calls in this script run.
  reject(tag, details...)          Ends the call with a rejection. It does not return.
  hasPermission(command, ...)      Reports whether the command exists and the ACL allows it
                                   with these arguments, which must be well formed.
  requirePermission(command, ...)  Fails unless hasPermission. Call it before the first write
                                   for each later command, with that command's key.

A call's reply is its result, or a table that starts with a status:

  {'list', result}                 The result is a table.
  {'rejected', tag, details...}    No user data changed.
  {'replayed', result}             The result is from a receipt.
  {'deferred'}                     Nothing changed, and the call must be sent in its own run.
  {'failed', error}                A command failed before the first write.
  {'partial', error}               A command failed after the first write.
*/ -%>
local call, writeCount = redis.call, 0
<%- if .Batch %>
local writeCountBeforeCall = 0
<%- end %>

local function reject(...)
  error({'rejected', ...})
end
<% if .Batch %>
-- Redis enforces maxmemory only on the first write of a script, and only if that command can
-- allocate. After any other first write, a call that starts by allocating is deferred.
local memoryCheck

local function write(command, ...)
  if memoryCheck ~= 'enforced' then
    if not string.find(' set hset hincrby hsetex hsetnx msetnx bitfield setrange ', ' ' .. command .. ' ', 1, true) then
      memoryCheck = 'bypassed'
    elseif memoryCheck == 'bypassed' and writeCount == writeCountBeforeCall then
      error({'deferred'})
    end
  end
  local reply = call(command, ...)
  writeCount, memoryCheck = writeCount + 1, memoryCheck or 'enforced'
  return reply
end
<% else %>
local function write(...)
  local reply = call(...)
  writeCount = writeCount + 1
  return reply
end
<% end %>
-- Redis 6.2 and miniredis have no acl_check_cmd. Its result depends on the key, so it is not cached.
local function hasPermission(...)
  local checkACL = rawget(redis, 'acl_check_cmd')
  return not checkACL or select(2, pcall(checkACL, ...)) == true
end

local function requirePermission(command, ...)
  local checkACL = rawget(redis, 'acl_check_cmd')
  if checkACL and not checkACL(command, ...) then
    error("NOPERM no permissions to run the '" .. command .. "' command on this key", 0)
  end
end

-- Converts a value that pcall caught to a call's reply, or to an error reply for the whole run.
-- It is a function because miniredis detaches the top level from its upvalues after an error.
local function getFailureReply(failure)
  if type(failure) == 'table' and failure[1] then
    return failure
  end
  local text = type(failure) == 'table' and failure.err or tostring(failure)
  -- go-redis closes a connection to a demoted primary only on a top-level error reply.
  if writeCount == 0 and string.find(text, 'READONLY ', 1, true) then
    return {err = "READONLY You can't write against a read only replica."}
  end
  return {writeCount > <% if .Batch %>writeCountBeforeCall<% else %>0<% end %> and 'partial' or 'failed', text}
end
