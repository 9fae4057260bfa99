-- Frees the slots of the op's lease. Searching the bytes is far quicker than reading each slot.

local usedBefore = used
local wanted = pack('<d', opTag)
local kept = {}
local keepFrom = first
local found = string.find(hits, wanted, first, true)
while found and found < last do
  if (found - first) % 16 == 8 then
    kept[#kept + 1] = sub(hits, keepFrom, found - 9)
    keepFrom = found + 8
  end
  found = string.find(hits, wanted, found + 1, true)
end

if #kept > 0 then
  hits = table.concat(kept) .. sub(hits, keepFrom, last)
  used = used - #kept
elseif more and more.leaseShare > 0 and more.leaseTag == tag then
  local slots = more.leaseShare % CELL_SLOTS
  for i = last - 15, first, -16 do
    local time, value = read('<dd', hits, i)
    local held = -value % CELL_SLOTS
    if value < 0 and -value - held == more.leaseShare - slots then
      local cell = ''
      if slots < held then
        cell = pack('<dd', time, value + slots)
      else
        slots = held
        cells = cells - 1
      end
      hits = sub(hits, first, i - 1) .. cell .. sub(hits, i + 16, last)
      used = used - slots
      break
    end
  end
end

if used ~= usedBefore then
  first, last = 1, #hits
  expires = last > 0 and read('<d', hits, last - 15) + period or 0
  changed = true
end
