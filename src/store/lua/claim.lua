-- Leases out operations that are due. A leased operation stays in the queue,
-- scored by when its lease ends, so a dead worker's work simply falls due again.
--
-- Returns {now, when the next is due, {{operation, deadline, fields, its blob's size, verdict, machine row}, ...}}.

local worker, lease, lease_ms, room = unpack(ARGV)

if not is_open() then return { NOW, false, {} } end

local place = redis.call('HGET', META, 'unparking')
local is_unparking = place and unpark(place)

local claims, bytes = {}, 0
local due = redis.call('ZRANGEBYSCORE', QUEUE, '-inf', digits(NOW), 'WITHSCORES', 'LIMIT', '0', room)
for at = 1, #due, 2 do
  local operation, key = due[at], operation_key(due[at])
  local fields = redis.pcall('HMGET', key,
    'machine', 'kind', 'terms', 'journal', 'worker', 'sighting', 'deadline', 'renewed', 'watching', 'unworked')
  local id, deadline, renewed, watching = fields[1], tonumber(fields[7]) or 0, fields[8], fields[9]
  local machine = id and redis.pcall('HMGET', machine_key(id), 'operation', 'verdict') or {}
  if watching then stop_watching(operation) end
  if machine[1] ~= operation then
    redis.call('ZREM', QUEUE, operation)
  elseif must_wait(id, fields[2]) then
    redis.call('HDEL', key, 'lease', 'worker')
    redis.call('ZREM', QUEUE, operation)
    redis.call('ZADD', PARKED, due[at + 1], operation)
  else
    -- Time in which no worker ran it does not count against the deadline.
    local unworked = deadline > 0 and NOW - (tonumber(renewed) or due[at + 1]) or 0
    deadline = deadline + unworked
    extend_lease(operation, lease_ms, 'lease', lease, 'worker', worker, 'deadline', digits(deadline),
      'unworked', digits((tonumber(fields[10]) or 0) + unworked))
    if fields[6] then redis.call('HDEL', key, 'sighting') end
    local blob_bytes = redis.call('HSTRLEN', key, 'blob')
    claims[#claims + 1] = { operation, deadline, { unpack(fields, 1, 6) }, blob_bytes, machine[2], machine_row(id) }
    bytes = bytes + size_of(claims[#claims])
    if bytes > REPLY_BYTES then break end
  end
end

local next_due = is_unparking and NOW or tonumber(redis.call('ZRANGE', QUEUE, '0', '0', 'WITHSCORES')[2])
return { NOW, next_due or false, claims }
