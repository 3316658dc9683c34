-- Removes a cluster's run of failed Configures, unless it has failed again since it was read.

local cluster, latest_at = unpack(ARGV)

if (decoded(redis.call('HGET', FAILING_CLUSTERS, cluster)).latest_at or 0) == tonumber(latest_at) then
  redis.call('HDEL', FAILING_CLUSTERS, cluster)
end
