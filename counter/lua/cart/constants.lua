-- The TTL in ms of a snapshot, a checkout log, an overflow record and a finished transfer's
-- receipt: seven days. It equals recordTTL in cart_keys.go.
local recordTTL = '604800000'

-- The prefix of the fields that rediskit stores in a user's hash, as a Lua pattern.
local reservedPattern = '^__rediskit__:'

-- This field is '0' in a cart whose lines are in a transfer record; see transfer_record.lua.
local transferMarkerField = '__rediskit__:merge'
