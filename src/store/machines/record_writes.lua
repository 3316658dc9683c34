-- Writes machines' records, and keeps their indexes.

local OCCUPIED = PREFIX .. 'occupied'

local function bump_revision(id)
  redis.call('ZADD', CHANGES, digits(redis.call('HINCRBY', META, 'revision', '1')), id)
end

-- Further arguments are fields and values to write with it.
local function set_state(id, state, ...)
  redis.call('HSET', machine_key(id), 'state', state, 'since', digits(NOW), ...)
  redis.call(state == FREE and 'SREM' or 'SADD', OCCUPIED, id)
  bump_revision(id)
end

-- Replaces or, given nil, removes a machine's host. A machine can be found by its server's id and
-- by its address. Returns true if either has changed.
local function set_host(id, host)
  local old_host = redis.call('HGET', machine_key(id), 'host')
  if old_host == host then return end
  local old = decode_json(old_host)
  local new = decode_json(host)
  local has_moved = false
  for _, alias in ipairs({ 'server', 'address' }) do
    if old[alias] ~= new[alias] then
      has_moved = true
      if old[alias] and redis.call('HGET', ALIASES, old[alias]) == id then
        redis.call('HDEL', ALIASES, old[alias])
      end
      if new[alias] then redis.call('HSET', ALIASES, new[alias], id) end
    end
  end
  if host then
    redis.call('HSET', machine_key(id), 'host', host)
  else
    redis.call('HDEL', machine_key(id), 'host')
  end
  return has_moved
end
