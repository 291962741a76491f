-- Completes format 1 snapshots, which have no position in the checkout log and are not counted in
-- its field 'open'. Requires cart/constants.

-- Returns the logical time of a snapshot and the number of completions before it. The snapshot is
-- newer than every entry of the log if its TTL is longer than the log's, and otherwise counts as older.
local function estimateLegacyPosition(logKey, snapshotKey, logTime, completionCount)
  requirePermission('pexpire', logKey, recordTTL)
  if logTime and call('pttl', snapshotKey) > call('pttl', logKey) then
    return logTime, completionCount or 0
  end
  return '0', 0
end

-- Counts one more open order, so that the log and its completions outlive the cart's other
-- format 1 snapshots, whose number is unknown.
local function retainLogForLegacySnapshots(logKey, logTime, openCount)
  write('hset', logKey, 'now', logTime or '0', 'open', (openCount or 0) + 1)
  write('pexpire', logKey, recordTTL)
end
