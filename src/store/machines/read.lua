-- Reads as many of these machines as fit in one reply, and at least one.
-- The reply is null if the store is closed.

local may_read = args.is_for_recovery and has_records() or is_open()
if not may_read then return 'null' end

local records = {}
local bytes = 0
for _, id in ipairs(args.ids) do
  local record = record_at(machine_key(id), id)
  table.insert(records, record)
  bytes = bytes + size_of(record)
  if bytes > REPLY_BYTES then break end
end
return #records > 0 and cjson.encode(records) or '[]'
