-- Ends an operation, and moves its machine to a state of rest or retires it.
--
-- Returns 1, or 0 if the lease is stale.

local operation, lease, journal, host, ending, last_error, code = unpack(ARGV)

local id = leased_machine(operation, lease)
if not id then return 0 end

if journal ~= '' then redis.call('HSET', operation_key(operation), 'journal', journal) end
if host ~= '' then set_host(id, host) end
local is_create = redis.call('HGET', operation_key(operation), 'kind') == 'create'
if is_create then score_create(operation, id, ending == 'FAILED' and last_error, code) end
if ending == 'FAILED' then
  fail(operation, id, last_error, code)
  return 1
end

end_operation(operation, id, ending)
local joined = ending == 'CONFIGURED' and failing_cluster_of(id)
if joined then redis.call('HDEL', FAILING_CLUSTERS, joined) end
if ending == 'IDLE' then redis.call('HDEL', machine_key(id), 'binding') end
if ending ~= 'RETIRED' then set_state(id, ending) end
local offering, index, generation = slot_of(id)
local has_server = ending == 'IDLE' or ending == 'CONFIGURED'
-- Only a pass over a rationed offering can tell which of its free slots to list now.
local is_rationed = offering and redis.call('HEXISTS', offering_key(offering), 'allowance') == 1
if is_rationed and (is_create or not has_server) then
  -- One that is under way goes on to its end first, or Creates that keep ending would keep it from the last slots.
  local is_under_way = tonumber(redis.call('HGET', UNALIGNED, offering) or 0) > 0
  if is_under_way then redis.call('HSET', offering_key(offering), 'again', 1) else realign(offering) end
end
if has_server then return 1 end

-- The server is gone, and the offering may have changed or gone while it lived.
set_host(id, false)
local fills_slot = generation and machine_id(offering, index) == id
if ending == 'RETIRED' or not fills_slot then retire(id) end
if not offering then return 1 end

local slot = slot_name(offering, index)
if redis.call('HGET', LODGERS, slot) == id then redis.call('HDEL', LODGERS, slot) end
if ending == 'RETIRED' and fills_slot then redis.call('HSET', GENERATIONS, slot, generation + 1) end
align_slot(offering, index, math.huge)
return 1
