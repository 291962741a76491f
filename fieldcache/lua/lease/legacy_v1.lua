-- A lease of format 1 is 'lease:<token>'. It has no duration, so it is held until its TTL ends.
-- Returns its token, or nil if text is not such a lease.
local function parseFormat1Lease(text)
  return string.match(text, '^lease:(%w+)$')
end
