-- An operation is parked, outside the queue, while its machine is held or its workflow is paused.

local UNPARK_BATCH = 200

-- Tells the copies that `pending.rs` keeps to read the operation again.
local function note_change(operation)
  redis.call('ZADD', PREFIX .. 'operation-changes', digits(NOW), operation)
end

local function must_be_parked(id, workflow)
  return redis.call('HEXISTS', HOLDS, id or '') == 1
    or redis.call('HEXISTS', PREFIX .. 'pauses', workflow or '') == 1
end

-- Queues those of one batch that need wait no longer, and returns whether there may be more.
-- The next claim goes on from a due time, since a scan's cursor would not outlive a restart.
local function unpark_batch(after)
  local _, last = unpack(redis.call('ZRANGEBYSCORE', PARKED, '(' .. after, '+inf',
    'WITHSCORES', 'LIMIT', UNPARK_BATCH - 1, 1))
  local batch = redis.call('ZRANGEBYSCORE', PARKED, '(' .. after, last or '+inf', 'WITHSCORES')
  for position = 1, #batch, 2 do
    local operation = batch[position]
    local due = batch[position + 1]
    local fields = read_fields(operation_key(operation), 'machine', 'kind')
    if not must_be_parked(fields.machine, fields.kind) then
      redis.call('ZREM', PARKED, operation)
      redis.call('ZADD', QUEUE, due, operation)
      note_change(operation)
    end
  end
  if last then
    redis.call('HSET', META, 'unparking', last)
  else
    redis.call('HDEL', META, 'unparking')
  end
  return last ~= nil
end
