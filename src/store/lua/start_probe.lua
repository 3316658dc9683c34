-- Makes a Configure its cluster's one probe, unless another is running or the cluster has failed again meanwhile.
--
-- Returns 1 if it is the probe.

local operation, lease, failures = unpack(ARGV)

local id = leased_machine(operation, lease)
if not id then return 0 end

local cluster, record = failing_cluster_of(id)
local probe = record.probe
-- One that is held, or that ended with no word on the cluster, must not keep the rest waiting.
local is_running = probe and redis.call('HGET', machine_key(probe.machine), 'operation') == probe.operation
  and redis.call('HEXISTS', HOLDS, probe.machine) == 0
if is_running then return probe.operation == operation and 1 or 0 end
if record.failures ~= tonumber(failures) then return 0 end
record.probe, record.is_hurried = { operation = operation, machine = id }, nil
redis.call('HSET', FAILING_CLUSTERS, cluster, cjson.encode(record))
return 1
