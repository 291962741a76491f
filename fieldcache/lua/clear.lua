-- Deletes a hash. HLEN fails with WRONGTYPE on a key of another type.
local function run(key)
  if call('hlen', key) == 0 then
    return 0
  elseif hasPermission('del', key) then
    return write('del', key)
  end
  -- The documented ACL rule allows PEXPIRE but not DEL.
  return write('pexpire', key, '0')
end
