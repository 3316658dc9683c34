-- Extends a lease.

local key = operation_key(args.operation)

if redis.call('HGET', key, 'lease') ~= args.lease then return '"stale_lease"' end
allow_when_full()
redis.call('HSET', key, 'renewed', digits(NOW))
redis.call('ZADD', QUEUE, digits(NOW + args.lease_ms), args.operation)
return '"yes"'
