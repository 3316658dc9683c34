-- Stands before every script. KEYS[1] is the store's meta key, and every other
-- key shares its prefix; docs/store.md lists them.
--
-- Redis never rolls a script back, so a script checks first and writes last.
-- Any script may be sent twice, since a reply can be lost.

local FORMAT = '1'
local META = KEYS[1]
local PREFIX = META:sub(1, -#'meta' - 1)
local QUEUE, PARKED, CHANGES = PREFIX .. 'queue', PREFIX .. 'parked', PREFIX .. 'changes'
local OCCUPIED, ALIASES, HOLDS = PREFIX .. 'occupied', PREFIX .. 'aliases', PREFIX .. 'holds'
local SHAPES = PREFIX .. 'shapes'

local function machine_key(id) return PREFIX .. 'machine:' .. id end
local function marks_key(id) return PREFIX .. 'marks:' .. id end
local function operation_key(id) return PREFIX .. 'operation:' .. id end

-- Redis would write a number as a float, which takes several times as long.
local function digits(number) return string.format('%d', number) end

local clock = redis.call('TIME')
local NOW = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- False while the store is empty, being filled, or in a format that we don't know.
local function is_open()
  local meta = redis.call('HMGET', META, 'format', 'seeded', 'surveyed')
  return meta[1] == FORMAT and meta[2] and meta[3]
end

-- True too of a restored store, which stays closed until it has been compared with the cloud.
local function has_records()
  return is_open() or redis.call('HEXISTS', META, 'restored') == 1
end

-- A page ends with the entry that takes it past this, so that no reply holds Redis or a connection up.
local REPLY_BYTES = 1024 * 1024

local function size_of(value)
  if type(value) ~= 'table' then return type(value) == 'string' and #value or 0 end
  local bytes = 0
  for _, part in ipairs(value) do bytes = bytes + size_of(part) end
  return bytes
end

-- A key of the wrong type reads as an unreadable record, and stops nothing else.
local function stored_row(key)
  local row = redis.pcall('HMGET', key, 'state', 'shape', 'host', 'binding', 'error', 'since', 'withdrawn')
  return row.err and { 'unreadable', false, false, false, false, false, false } or row
end

local shapes_read = {}
local function shape_named(name)
  if name and not shapes_read[name] then shapes_read[name] = redis.call('HGET', SHAPES, name) end
  return name and shapes_read[name]
end

local function row_at(key)
  local row = stored_row(key)
  row[2] = shape_named(row[2])
  return row
end

local function machine_row(id) return row_at(machine_key(id)) end

-- An absent or unreadable part reads as an empty table.
local function decoded(json)
  local is_json, value = pcall(cjson.decode, json)
  return is_json and type(value) == 'table' and value or {}
end

-- Replaces or, given false, removes a machine's host, by whose id and address it can be found.
local function set_host(id, host)
  local old, new = decoded(redis.call('HGET', machine_key(id), 'host')), decoded(host)
  for _, part in ipairs({ 'server', 'address' }) do
    if old[part] ~= new[part] then
      if old[part] and redis.call('HGET', ALIASES, old[part]) == id then redis.call('HDEL', ALIASES, old[part]) end
      if new[part] then redis.call('HSET', ALIASES, new[part], id) end
    end
  end
  if host then redis.call('HSET', machine_key(id), 'host', host) else redis.call('HDEL', machine_key(id), 'host') end
end

-- Gives a change to a machine its own revision.
local function touch(id)
  redis.call('ZADD', CHANGES, digits(redis.call('HINCRBY', META, 'revision', '1')), id)
end

-- Further arguments are fields and values to write with it.
local function set_state(id, state, ...)
  redis.call('HSET', machine_key(id), 'state', state, 'since', digits(NOW), ...)
  redis.call(state == 'SPECULATIVE' and 'SREM' or 'SADD', OCCUPIED, id)
  touch(id)
end

-- Appends to a bounded list, and returns the entry that fell off its far end.
local function push_bounded(name, value, bound)
  return redis.call('RPUSH', PREFIX .. name, value) > bound and redis.call('LPOP', PREFIX .. name)
end

-- Workers sleep until the head of the queue is due, so only a new head need wake them.
local function schedule(operation, due)
  redis.call('ZADD', QUEUE, digits(due), operation)
  if redis.call('ZRANK', QUEUE, operation) == 0 then
    redis.pcall('PUBLISH', PREFIX .. 'wake', '')
  end
end

-- Cuts a wait short. Returns false if the operation is running, parked or already due.
local function hurry(operation)
  local due = tonumber(redis.call('ZSCORE', QUEUE, operation))
  if not due or due <= NOW or redis.call('HEXISTS', operation_key(operation), 'lease') == 1 then return false end
  schedule(operation, NOW)
  return true
end

local function stop_watching(operation)
  local region = redis.call('HGET', operation_key(operation), 'watching')
  if not region then return end
  redis.call('SREM', PREFIX .. 'watching:' .. region, operation)
  redis.call('HDEL', operation_key(operation), 'watching')
end

-- Queues an operation, and moves its machine as set_state does. A deadline of 0 stands for none.
local function begin_operation(operation, kind, terms, id, state, ...)
  local timeout_ms = decoded(terms).timeout_ms or 0
  local deadline, previous = timeout_ms > 0 and NOW + timeout_ms or 0, redis.call('HGET', machine_key(id), 'last')
  redis.call('HSET', operation_key(operation), 'machine', id, 'kind', kind, 'terms', terms, 'accepted', digits(NOW),
    'deadline', digits(deadline), 'previous', previous or '')
  set_state(id, state, 'operation', operation, 'last', operation, ...)
  schedule(operation, NOW)
end

-- The operation's machine, if the lease is the current one.
local function leased_machine(operation, lease)
  local held = redis.call('HMGET', operation_key(operation), 'lease', 'machine')
  return held[1] == lease and held[2]
end

-- Further arguments are fields and values to write with it.
local function extend_lease(operation, lease_ms, ...)
  redis.call('HSET', operation_key(operation), 'renewed', digits(NOW), ...)
  redis.call('ZADD', QUEUE, digits(NOW + lease_ms), operation)
end
