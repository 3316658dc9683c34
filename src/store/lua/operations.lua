-- Reads a page of the operations in the queue or, given 'parked', set aside.
--
-- Returns {next cursor, rows}. As in changes.lua, the rows are one JSON text with '' for what is absent. Each has
-- the operation, when it is due, its machine, kind, position, worker and time, the machine's error and code, and why
-- it could not be read.

local which, cursor = unpack(ARGV)

local page, rows = redis.call('ZSCAN', which == 'parked' and PARKED or QUEUE, cursor, 'COUNT', 100), {}
for at = 1, #page[2], 2 do
  local operation = page[2][at]
  local fields = redis.pcall('HMGET', operation_key(operation),
    'machine', 'kind', 'position', 'worker', 'accepted', 'unreadable')
  if fields[1] then
    local failure = fields[2] == 'recycle' and redis.pcall('HMGET', machine_key(fields[1]), 'error', 'code') or {}
    rows[#rows + 1] = { operation, page[2][at + 1], fields[1], fields[2] or '', fields[3] or '', fields[4] or '',
      fields[5] or '', failure[1] or '', failure[2] or '', fields[6] or '' }
  end
end
return { page[1], #rows > 0 and cjson.encode(rows) or '[]' }
