-- Says that a process is alive, founds the store if it is empty, and takes or
-- renews the leader's lease. Being a write, it also proves that Redis takes them.
--
-- Returns {meta, 1 if this process leads, offerings still to align, replicas, now, 1 if Redis is nearly full}.

local process, description, lease_ms, backend, new_id, offerings, would_lead, needs_survey = unpack(ARGV)
local ALIVE, PROCESSES, LEADER = PREFIX .. 'alive', PREFIX .. 'processes', PREFIX .. 'leader'

local found = redis.call('HMGET', META, 'format', 'backend')
if not found[1] then
  redis.call('HSET', META, 'format', FORMAT, 'backend', backend, 'id', new_id)
  if needs_survey == '0' then redis.call('HSET', META, 'surveyed', 1) end
elseif found[1] ~= FORMAT or found[2] ~= backend then
  return { redis.call('HGETALL', META), 0, 0, 0, NOW, 0 }
end

redis.call('ZADD', ALIVE, NOW + lease_ms, process)
redis.call('HSET', PROCESSES, process, description)
for _, dead in ipairs(redis.call('ZRANGEBYSCORE', ALIVE, '-inf', NOW, 'LIMIT', 0, 100)) do
  redis.call('ZREM', ALIVE, dead)
  redis.call('HDEL', PROCESSES, dead)
end
if offerings == redis.call('HGET', META, 'offerings') then
  redis.call('HSET', META, 'offerings_held', NOW)
end

local leads = would_lead == '1' and (redis.call('GET', LEADER) or process) == process
if leads then redis.call('SET', LEADER, process, 'PX', lease_ms) end

-- A restart or a failover changes the replication id, and may have lost what was written after the last beat.
local replication = redis.call('INFO', 'replication')
local history = replication:match('master_replid:(%x+)')
local known_history, last_beat = unpack(redis.call('HMGET', META, 'history', 'beat'))
if found[1] and history ~= known_history then redis.call('HSETNX', META, 'behind_since', last_beat or digits(NOW)) end
redis.call('HSET', META, 'history', history, 'beat', digits(NOW))

local replicas, unaligned = replication:match('connected_slaves:(%d+)'), redis.call('HLEN', PREFIX .. 'unaligned')
return { redis.call('HGETALL', META), leads and 1 or 0, unaligned, replicas, NOW, is_nearly_full(0) and 1 or 0 }
