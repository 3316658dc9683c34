-- Reads a page of the operations that are in the queue, or that are parked.

local OPERATIONS_IN_A_SCAN = 100

local cursor, scored = unpack(redis.call('ZSCAN', args.is_parked and PARKED or QUEUE, args.cursor,
  'COUNT', OPERATIONS_IN_A_SCAN))
local operations = {}
for position = 1, #scored, 2 do
  local operation = read_fields(operation_key(scored[position]),
    'machine', 'kind', 'position', 'worker', 'accepted', 'unreadable')
  if operation.machine then
    operation.id = scored[position]
    operation.due = scored[position + 1]
    if operation.kind == 'recycle' then
      local machine = read_fields(machine_key(operation.machine), 'error', 'code', 'verdict')
      operation.error = machine.error
      operation.code = machine.code
      operation.verdict = machine.verdict
    end
    table.insert(operations, operation)
  end
end
return cjson.encode({ cursor = cursor, operations = unless_empty(operations) })
