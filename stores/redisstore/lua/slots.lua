-- Carries out an op under a Concurrent limit, whose hits are slots and cells.

local MAX_LISTED, MAX_UNSTAMPED = 128, 16
local CELL_SLOTS, CELL_NAMES, STAMP_RANGE = 2^20, 2^31, 2^27

local cells = blockLength
if at > now then
  {{template "clockback.lua"}}
end

if expires <= now then
  expires, used, tag, cells = 0, 0, 0, 0
  first, last = 1, 0
elseif cells == 0 then
  used = (last + 1 - first) / 16
end
while first < last do
  local time, value = read('<dd', hits, first)
  if time > now - period then break end
  first = first + 16
  if value < 0 then
    used = used - -value % CELL_SLOTS
    cells = cells - 1
  else
    used = used - 1
  end
end

if verb < PEEK then fits = used + cost <= capacity and n > 0 end
local takes = cost > 0 and (verb == DEBIT or verb == CHARGE and fits and admitted)
if takes and used == 0 then tag = opTag % 65536 end

if verb == REFUND or verb == DEBIT and takes then
  {{template "release.lua"}}
end

if takes then
  local slots = cost < 1e4 and cost or 1e4
  local crowd = verb == DEBIT and used or (last + 1 - first) / 16
  if crowd + slots <= MAX_LISTED then
    if slots > 1 then
      hits = sub(hits, first, last) .. string.rep(pack('<dd', now, opTag), slots - 1)
      first, last = 1, #hits
    end
    newValue = opTag
  else
    local start = now - now % floor(period / 32)
    newValue = -(now % CELL_NAMES * CELL_SLOTS)
    cells = cells + 1
    for i = last - 15, first, -16 do
      local time, value = read('<dd', hits, i)
      if time < start then break end
      if value < 0 and -value % CELL_SLOTS + slots < CELL_SLOTS then
        if i + 15 < last then hits = sub(hits, 1, i - 1) .. sub(hits, i + 16, last) end
        last = last - 16
        newValue = value
        cells = cells - 1
        break
      end
    end
    newValue = newValue - slots
  end
  newAt = now
  used = used + slots
  expires = now + period
  changed = true
end

remainder = (used > MAX_UNSTAMPED or cells > 0) and now % STAMP_RANGE or 0
blockUntil = expires
blockForget = cells > 0 and expires or 0
blockLength = cells
