-- Reads machines for a backup. Each is from one instant, with its marks and its running operation.
-- Values are as they are stored, but with each spec in place of its name.
-- The reply is null if the store is closed.

if not has_records() then return 'null' end

local function all_fields(key)
  local stored = redis.pcall('HGETALL', key)
  local fields = {}
  for position = 1, #stored, 2 do fields[stored[position]] = stored[position + 1] end
  return fields
end

local machines = {}
local bytes = 0
for _, id in ipairs(args.ids) do
  local record = all_fields(machine_key(id))
  record.shape = record.shape and (spec_named(record.shape) or '')
  local operation = record.operation and all_fields(operation_key(record.operation)) or {}
  local marks = marks_of(id)
  table.insert(machines, { record = record, marks = marks, operation = operation })
  bytes = bytes + size_of(record) + size_of(marks) + size_of(operation)
  if bytes > REPLY_BYTES then break end
end
return #machines > 0 and cjson.encode(machines) or '[]'
