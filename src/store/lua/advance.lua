-- Saves an operation's progress; an empty argument leaves that part as it is.
-- With a pause, it also gives the lease back and queues the operation again.
-- With a region as well, it asks that region's watcher to poll quickly.
-- `unreadable` is why the worker could not run it at all.
--
-- Returns 1, or 0 if the lease is stale.

local operation, lease, journal, position, deadline, host, pause_ms, region, unreadable = unpack(ARGV)
local key = operation_key(operation)

local id = leased_machine(operation, lease)
if not id then return 0 end

if journal ~= '' then redis.call('HSET', key, 'journal', journal, 'position', position, 'deadline', deadline) end
-- No revision: a shard sees only the server's id, and not before Create ends.
if host ~= '' then set_host(id, host) end
if pause_ms == '' then return 1 end

redis.call('HDEL', key, 'lease', 'worker', 'renewed', 'unreadable')
if unreadable ~= '' then redis.call('HSET', key, 'unreadable', unreadable) end
if region ~= '' then
  redis.call('HSET', key, 'watching', region)
  redis.call('SADD', PREFIX .. 'watching:' .. region, operation)
  -- News that came while the step ran would otherwise wait out the pause.
  if redis.call('HEXISTS', key, 'sighting') == 1 then pause_ms = 0 end
end
schedule(operation, NOW + pause_ms)
return 1
