-- Reads those of these operations that are in the queue, or that are parked.

local operations = {}
for _, id in ipairs(args.ids) do
  local queued = redis.call('ZSCORE', QUEUE, id)
  local due = queued or redis.call('ZSCORE', PARKED, id)
  local operation = due and read_fields(operation_key(id),
    'machine', 'kind', 'position', 'worker', 'accepted', 'unreadable')
  if operation and operation.machine then
    operation.id = id
    operation.due = due
    operation.is_parked = not queued
    if operation.kind == 'recycle' then
      local machine = read_fields(machine_key(operation.machine), 'error', 'code', 'verdict')
      operation.error = machine.error
      operation.code = machine.code
      operation.verdict = machine.verdict
    end
    table.insert(operations, operation)
  end
end
return #operations > 0 and cjson.encode(operations) or '[]'
