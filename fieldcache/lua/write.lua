-- Stores values and deletes their lease fields. entries contains the name, value and TTL of
-- each field. Rejects the call unless conditionField meets condition, which is '' for none,
-- 'absent', 'present', or 'equal' to expectedValue.
local function run(key, keyTTL, condition, conditionField, expectedValue, entries)
  if condition ~= '' then
    local value = readField(key, conditionField)
    if condition == 'absent' and value or condition == 'present' and not value or condition == 'equal' and value ~= expectedValue then
      reject('condition')
    end
  end
  requirePermission('hdel', key, '')
  beginWrite(key, keyTTL)
  local leaseFields = {}
  for i = 1, #entries, 3 do
    writeField(key, entries[i], entries[i + 1], entries[i + 2])
    leaseFields[#leaseFields + 1] = RESERVED_PREFIX .. entries[i]
  end
  write('hdel', key, unpack(leaseFields))
  endWrite(key, keyTTL)
  return 1
end
