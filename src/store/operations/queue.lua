-- The queue: a sorted set of operations, scored by when each is due. A leased operation is scored
-- by the end of its lease, so a dead worker's work simply falls due again.

local function wake_workers() redis.pcall('PUBLISH', PREFIX .. 'wake', '') end

-- Workers sleep until the head of the queue is due, so only a new head need wake them.
local function schedule(operation, due)
  redis.call('ZADD', QUEUE, digits(due), operation)
  if redis.call('ZRANK', QUEUE, operation) == 0 then wake_workers() end
end

local function stop_watching(operation)
  local region = redis.call('HGET', operation_key(operation), 'watching')
  if not region then return end
  redis.call('SREM', PREFIX .. 'watching:' .. region, operation)
  redis.call('HDEL', operation_key(operation), 'watching')
end

-- Queues an operation, and moves its machine as set_state does. A deadline of 0 stands for none.
local function begin_operation(operation, workflow, input, id, state, ...)
  local timeout_ms = decode_json(input).timeout_ms or 0
  local deadline = timeout_ms > 0 and NOW + timeout_ms or 0
  local previous = redis.call('HGET', machine_key(id), 'last') or ''
  redis.call('HSET', operation_key(operation), 'machine', id, 'kind', workflow, 'terms', input,
    'accepted', digits(NOW), 'deadline', digits(deadline), 'previous', previous)
  set_state(id, state, 'operation', operation, 'last', operation, ...)
  schedule(operation, NOW)
end
