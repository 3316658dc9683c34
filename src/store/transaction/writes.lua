-- The writes that `writes.rs` names. They keep indexes and limits, and decide nothing.

local MAX_FINISHED = 10000
local MAX_TOMBSTONES = 10000
local SPEC_USES = PREFIX .. 'shape-uses'

local NAMED_WRITES = {
  bump_revision = bump_revision,
  set_state = set_state,
  set_host = set_host,
  begin_operation = begin_operation,
  set_meter = set_meter,
}

function NAMED_WRITES.remove_meter(id, at)
  if redis.call('HEXISTS', METERS, id) == 0 then return end
  set_meter(id, (at or digits(NOW)) .. ' 0 ' .. STOPPED)
  redis.call('HDEL', METERS, id)
end

-- A spec is most of a free slot's size, so it is stored once, and goes with its last record.
local function retain_spec(spec, uses)
  local name = redis.sha1hex(spec):sub(1, 16)
  redis.call('HINCRBY', SPEC_USES, name, digits(uses))
  redis.call('HSETNX', SPECS, name, spec)
  return name
end

local function release_spec(key)
  local name = redis.call('HGET', key, 'shape')
  if name and redis.call('HINCRBY', SPEC_USES, name, '-1') <= 0 then
    redis.call('HDEL', SPEC_USES, name)
    redis.call('HDEL', SPECS, name)
  end
end

local function delete_record(key)
  release_spec(key)
  redis.call('DEL', key)
end

function NAMED_WRITES.set_spec(id, spec)
  local name = retain_spec(spec, 1)
  release_spec(machine_key(id))
  redis.call('HSET', machine_key(id), 'shape', name)
end

function NAMED_WRITES.add_free_slots(spec, are_withdrawn, ...)
  local ids = { ... }
  local fields = { 'shape', retain_spec(spec, #ids), 'state', FREE, 'since', digits(NOW) }
  if are_withdrawn == '1' then
    table.insert(fields, 'withdrawn')
    table.insert(fields, '1')
  end
  -- Before any shard has listed, none can have written an id off, so the field is not needed.
  if redis.call('EXISTS', PREFIX .. 'shards') == 1 then
    table.insert(fields, 'issued')
    table.insert(fields, digits(NOW))
  end
  local revision = redis.call('HINCRBY', META, 'revision', digits(#ids)) - #ids
  local changes = {}
  for offset, id in ipairs(ids) do
    redis.call('HSET', machine_key(id), unpack(fields))
    table.insert(changes, digits(revision + offset))
    table.insert(changes, id)
  end
  redis.call('ZADD', CHANGES, unpack(changes))
  redis.call('SREM', OCCUPIED, ...)
end

local function forget_retired(id)
  delete_record(retired_key(id))
  local revision = redis.call('ZSCORE', CHANGES, id)
  if revision and redis.call('EXISTS', machine_key(id)) == 0 then
    local floor = redis.call('HGET', META, 'floor') or 0
    redis.call('HSET', META, 'floor', math.max(floor, revision))
    redis.call('ZREM', CHANGES, id)
    redis.call('DEL', marks_key(id))
  end
end

-- The id stays among the changes for a while, so that front ends see it go.
function NAMED_WRITES.retire(id)
  set_host(id, nil)
  NAMED_WRITES.remove_meter(id)
  if redis.call('HEXISTS', machine_key(id), 'last') == 1 then
    delete_record(retired_key(id))
    redis.call('RENAME', machine_key(id), retired_key(id))
  end
  delete_record(machine_key(id))
  redis.call('SREM', OCCUPIED, id)
  redis.call('HDEL', HOLDS, id)
  bump_revision(id)
  local oldest = push_bounded(PREFIX .. 'tombstones', id, MAX_TOMBSTONES)
  if oldest then forget_retired(oldest) end
end

function NAMED_WRITES.end_operation(operation, id, outcome)
  local key = operation_key(operation)
  stop_watching(operation)
  redis.call('HSET', key, 'ended', digits(NOW), 'outcome', outcome)
  redis.call('HDEL', key,
    'blob', 'lease', 'worker', 'renewed', 'position', 'sighting', 'seen', 'unreadable')
  redis.call('ZREM', QUEUE, operation)
  redis.call('ZREM', PARKED, operation)
  redis.call('HDEL', machine_key(id), 'operation')
  note_change(operation)
  local oldest = push_bounded(PREFIX .. 'finished', operation, MAX_FINISHED)
  if oldest then redis.call('DEL', operation_key(oldest)) end
end

function NAMED_WRITES.enqueue(operation)
  schedule(operation, NOW)
end

function NAMED_WRITES.wake(operation)
  note_change(operation)
  local due = tonumber(redis.call('ZSCORE', QUEUE, operation))
  local is_leased = redis.call('HEXISTS', operation_key(operation), 'lease') == 1
  if due and due > NOW and not is_leased then schedule(operation, NOW) end
end

function NAMED_WRITES.unpark(operation)
  local due = redis.call('ZSCORE', PARKED, operation)
  if due then
    redis.call('ZREM', PARKED, operation)
    schedule(operation, due)
    note_change(operation)
  end
end

function NAMED_WRITES.unpark_all()
  unpark_batch('-1')
  wake_workers()
end
