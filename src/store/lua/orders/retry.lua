-- Runs a waiting operation's step now.

if is_lost and not running then return refuse('its operation is lost; cancel it') end
if not running then return refuse('it has no operation under way') end
if redis.call('ZSCORE', PARKED, running) then return refuse('it is held, or its workflow is paused') end
local effect = 'runs its ' .. workflow .. ' step now'
if workflow == 'recycle' then effect = 'runs its clean-up now; a FAILED machine returns only under a new id' end

local waiting = decoded(redis.call('HGET', operation_key(running), 'position')).waiting
local cluster, record = failing_cluster_of(id)
local ends_back_off = type(waiting) == 'table' and waiting.code == 'cluster-not-joining' and record.failures
if ends_back_off then effect = "ends its cluster's back-off, so that one waiting Configure tries it" end
return carry_out(effect, function()
  record.is_hurried = true
  if ends_back_off then redis.call('HSET', FAILING_CLUSTERS, cluster, cjson.encode(record)) end
  hurry(running)
end)
