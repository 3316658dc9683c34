-- Reads all that is known of one machine. The reply is null if there is no such machine.

local MAX_OPERATIONS = 20

local id = redis.call('HGET', ALIASES, args.name:lower()) or args.name
local is_retired = redis.call('EXISTS', machine_key(id)) == 0
local key = is_retired and retired_key(id) or machine_key(id)
local record = record_at(key, id)
if not record.state then return 'null' end

local machine = read_fields(key, 'last', 'code', 'verdict')
local operations = {}
local next_operation = machine.last
while next_operation and #operations < MAX_OPERATIONS do
  local operation = read_fields(operation_key(next_operation),
    'previous', 'kind', 'accepted', 'deadline', 'ended', 'outcome', 'error', 'worker', 'journal',
    'unworked', 'unreadable')
  if not operation.kind then break end
  operation.id = next_operation
  operation.due = redis.call('ZSCORE', QUEUE, next_operation) or nil
  table.insert(operations, operation)
  next_operation = operation.previous
end

return cjson.encode({
  now = NOW,
  id = id,
  is_retired = is_retired,
  record = record,
  code = record.error and machine.code,
  is_ordered_retired = machine.verdict ~= nil,
  hold = redis.call('HGET', HOLDS, id) or nil,
  marks = marks_of(id),
  operations = unless_empty(operations),
})
