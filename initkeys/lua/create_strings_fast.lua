-- Takes the arguments of MSETNX. Returns nil if a key exists.
local function runFastPath(...)
  if write('msetnx', ...) == 1 then
    return ''
  end
  writeCount = writeCount - 1 -- A failed MSETNX changes nothing.
end
