-- Stands before the scripts that end operations, or begin the end of a machine.

local MAX_FINISHED, FAILURES_FOR_A_STRIKE, JOIN_ERRORS_KEPT = 10000, 3, 5

local function end_operation(operation, id, outcome)
  local key = operation_key(operation)
  stop_watching(operation)
  redis.call('HSET', key, 'ended', digits(NOW), 'outcome', outcome)
  redis.call('HDEL', key, 'blob', 'lease', 'worker', 'renewed', 'position', 'sighting', 'seen', 'unreadable')
  redis.call('ZREM', QUEUE, operation)
  redis.call('ZREM', PARKED, operation)
  redis.call('HDEL', machine_key(id), 'operation')
  local oldest = push_bounded('finished', operation, MAX_FINISHED)
  if oldest then redis.call('DEL', operation_key(oldest)) end
end

-- Keeps an offering's score. Creates that were under way at its latest strike say
-- nothing new, whichever way they end.
local function score_create(operation, id, last_error, code)
  local offering = slot_of(id)
  local key = offering and offering_key(offering)
  if not key or redis.call('EXISTS', key) == 0 then return end
  local struck = tonumber(redis.call('HGET', key, 'struck'))
  if struck and tonumber(redis.call('HGET', operation_key(operation), 'accepted')) <= struck then return end
  if not last_error then return redis.call('HDEL', key, 'failures', 'strikes', 'struck', 'cause') end
  local failures = redis.call('HINCRBY', key, 'failures', 1)
  if failures >= FAILURES_FOR_A_STRIKE or struck or code == 'no-stock' or code == 'over-quota' then
    redis.call('HINCRBY', key, 'strikes', 1)
    redis.call('HSET', key, 'struck', NOW, 'cause', last_error)
  end
end

-- Keeps a cluster's run of failed Configures. An operator's cancelling, or a server that is in use or cannot be
-- rebuilt, says nothing about the cluster.
local function score_failed_configure(operation, id, last_error, code)
  local cluster, record = failing_cluster_of(id)
  local was_probe = record.probe and record.probe.operation == operation
  if was_probe then record.probe = nil end
  if code ~= 'by-operator' and code ~= 'server-in-use' and code ~= 'cannot-rebuild' then
    record.failures = (record.failures or 0) + 1
    record.failed_probes = (record.failed_probes or 0) + (was_probe and 1 or 0)
    record.first_at, record.latest_at = record.first_at or NOW, NOW
    record.errors = record.errors or {}
    table.insert(record.errors, { code = code, last_error = last_error })
    if #record.errors > JOIN_ERRORS_KEPT then table.remove(record.errors, 1) end
  end
  if cluster and record.failures then redis.call('HSET', FAILING_CLUSTERS, cluster, cjson.encode(record)) end
end

-- A machine is never FAILED without the operation that will clear it up.
local function fail(operation, id, last_error, code)
  local kind, terms = unpack(redis.call('HMGET', operation_key(operation), 'kind', 'terms'))
  terms = decoded(terms)
  if kind == 'configure' then score_failed_configure(operation, id, last_error, code) end
  redis.call('HSET', operation_key(operation), 'error', last_error)
  end_operation(operation, id, 'FAILED')
  local recycle = cjson.encode({ failure = terms.failure or kind, trace = terms.trace })
  begin_operation(operation .. '-r', 'recycle', recycle, id, 'FAILED', 'error', last_error, 'code', code)
end

-- As fail, for a machine whose operation is lost, or is a clean-up that cannot be read. A stand-in takes the blame.
local function fail_without_operation(id, last_error)
  local state, named, known_error, code = unpack(redis.call('HMGET', machine_key(id),
    'state', 'operation', 'error', 'code'))
  local operation = named or id .. '-' .. digits(NOW)
  redis.call('DEL', operation_key(operation))
  redis.call('SREM', PREFIX .. 'watching:' .. (decoded(machine_row(id)[2]).region or ''), operation)
  redis.call('HSET', operation_key(operation), 'machine', id, 'kind', state == 'FAILED' and 'recycle' or WORK_OF[state],
    'terms', cjson.encode({ failure = WORK_OF[state] }), 'accepted', digits(NOW))
  fail(operation, id, known_error or last_error, code or 'by-operator')
end

-- The first legal step from rest towards FAILED. The shard's own call for that step is then a repeat.
local function condemn(id, operation, terms)
  local state, call = 'DELETING', 'delete'
  if machine_row(id)[1] == 'CONFIGURED' then state, call = 'DRAINING', 'drain' end
  begin_operation(operation, 'condemn', terms, id, state, call, operation)
end
