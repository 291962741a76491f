-- Field access for a handle without WithFieldExpiry. hash/field_expiry defines the same functions.

local function readField(key, field)
  return call('hget', key, field)
end

local function writeField(command, key, field, argument)
  write(command, key, field, argument)
end

local function repairFieldTTL() end
