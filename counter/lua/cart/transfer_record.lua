-- A transfer record belongs to the source of an unfinished merge. Its header is a state, a token
-- and the destination key, and its body is one length-prefixed string. cart_transfer_record.go
-- lists the states, and cart_transfer.go describes the protocol.
--
-- While the record has the source's lines, the source has transferMarkerField. Whatever deletes the
-- source also deletes the marker, which orphans the record: its lines are then never applied.
-- Requires cart/constants and cart/encode.

local function encodeTransfer(state, token, destinationKey, body)
  return encodeString(state) .. encodeString(token) .. encodeString(destinationKey) .. encodeString(body)
end

-- Returns the PTTL of the source's transfer record as a length-prefixed string, followed by the
-- record, or nil if there is none. The states 'lost' and 'orphaned' appear only in this result.
local function findTransfer(key, transferKey)
  local record, hasMarker = call('get', transferKey), call('hget', key, transferMarkerField) == '0'
  if not record then
    return hasMarker and encodeString('0') .. encodeTransfer('lost', 'none', '', '') or nil
  end
  if not hasMarker then
    record = string.gsub(record, '^6:moving', '8:orphaned')
  end
  return encodeString(string.format('%.0f', call('pttl', transferKey))) .. record
end
