-- Returns a field's value, or false, and replaces its TTL. A ttl of '0' removes the TTL.
local function run(key, keyTTL, field, ttl)
  local value, deadline = readField(key, field)
  if value then
    beginWrite(key, keyTTL)
    expireField(key, field, ttl, value, deadline)
    endWrite(key, keyTTL)
  end
  return value
end
