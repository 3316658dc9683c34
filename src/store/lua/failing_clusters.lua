-- Stands before the scripts that read or write a cluster's run of failed Configures.

local FAILING_CLUSTERS = PREFIX .. 'failing-clusters'

-- The cluster that a machine is bound to, if any, and its record, which is empty if it has none.
local function failing_cluster_of(id)
  local cluster = decoded(redis.call('HGET', machine_key(id), 'binding')).cluster
  return cluster, decoded(cluster and redis.call('HGET', FAILING_CLUSTERS, cluster))
end
