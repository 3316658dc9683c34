-- Reads as many of these machines as fit in one reply, and at least one.
--
-- Returns their rows, or nil if the store is closed.

if not has_records() then return false end

local rows, bytes = {}, 0
for at, id in ipairs(ARGV) do
  rows[at] = machine_row(id)
  bytes = bytes + size_of(rows[at])
  if bytes > REPLY_BYTES then break end
end
return rows
