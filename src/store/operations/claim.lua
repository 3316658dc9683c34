-- Leases out operations that are due, and parks those that are held or paused.

allow_when_full()
if not is_open() then return cjson.encode({ now = NOW }) end

local function park(operation, due)
  redis.call('HDEL', operation_key(operation), 'lease', 'worker')
  redis.call('ZREM', QUEUE, operation)
  redis.call('ZADD', PARKED, due, operation)
end

-- Returns the new deadline. Time in which no worker ran the operation does not count against it.
local function lease_out(operation, fields, due)
  local deadline = tonumber(fields.deadline) or 0
  local unworked = deadline > 0 and NOW - (tonumber(fields.renewed) or due) or 0
  redis.call('HSET', operation_key(operation), 'lease', args.lease, 'worker', args.worker,
    'renewed', digits(NOW), 'deadline', digits(deadline + unworked),
    'unworked', digits((tonumber(fields.unworked) or 0) + unworked))
  redis.call('ZADD', QUEUE, digits(NOW + args.lease_ms), operation)
  if fields.sighting then redis.call('HDEL', operation_key(operation), 'sighting') end
  return deadline + unworked
end

local unparked_until = redis.call('HGET', META, 'unparking')
local is_unparking = unparked_until and unpark_batch(unparked_until)

local due_operations = redis.call('ZRANGEBYSCORE', QUEUE, '-inf', digits(NOW),
  'WITHSCORES', 'LIMIT', '0', digits(args.limit))
local claimed = {}
local bytes = 0
for position = 1, #due_operations, 2 do
  local operation = due_operations[position]
  local due = due_operations[position + 1]
  local fields = read_fields(operation_key(operation), 'machine', 'kind', 'terms', 'journal',
    'worker', 'sighting', 'deadline', 'renewed', 'watching', 'unworked')
  local id = fields.machine
  local machine = id and read_fields(machine_key(id), 'operation', 'verdict') or {}
  if fields.watching then stop_watching(operation) end
  note_change(operation)

  if machine.operation ~= operation then
    redis.call('ZREM', QUEUE, operation)
  elseif must_be_parked(id, fields.kind) then
    park(operation, due)
  else
    local record = record_at(machine_key(id), id)
    table.insert(claimed, {
      operation = operation,
      machine = id,
      deadline = lease_out(operation, fields, due),
      workflow = fields.kind,
      input = fields.terms,
      journal = fields.journal,
      last_worker = fields.worker,
      server_update = fields.sighting,
      blob_bytes = redis.call('HSTRLEN', operation_key(operation), 'blob'),
      delete_approval = machine.verdict,
      record = record,
    })
    bytes = bytes + size_of(fields) + size_of(record)
    if bytes > REPLY_BYTES then break end
  end
end

local _, head_due = unpack(redis.call('ZRANGE', QUEUE, '0', '0', 'WITHSCORES'))
local next_due = is_unparking and NOW or tonumber(head_due)
return cjson.encode({ now = NOW, next_due = next_due, claimed = unless_empty(claimed) })
