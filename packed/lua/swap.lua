-- Overwrites the first #replacement bytes of a record, if those bytes and the key's existence are
-- as the client read them.
--   expectedExists  '1' or '0'
--   expected        the bytes that were read, which are fewer than #replacement in a short record
--   ttl             in ms, or '0' to keep the current TTL
local function run(key, expectedExists, expected, replacement, ttl)
  local actual = call('getrange', key, '0', #replacement - 1)
  -- GETRANGE returns '' for both an absent key and an empty string.
  if actual ~= expected or actual == '' and call('exists', key) ~= tonumber(expectedExists) then
    reject('conflict')
  end
  if ttl ~= '0' then
    requirePermission('pexpire', key, ttl)
  end
  write('setrange', key, '0', replacement)
  if ttl ~= '0' then
    write('pexpire', key, ttl)
  end
  return 1
end
