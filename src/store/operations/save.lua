-- Saves an operation's progress. With a pause, it also gives the lease back.

local key = operation_key(args.operation)

local operation = read_fields(key, 'lease', 'machine')
if operation.lease ~= args.lease then return '"stale_lease"' end

allow_when_full()
if args.journal then
  redis.call('HSET', key,
    'journal', args.journal, 'position', args.position, 'deadline', digits(args.deadline))
end
-- A shard sees no server before the Create ends, but operators search by its image and address.
if args.host and set_host(operation.machine, args.host) then bump_revision(operation.machine) end
if args.meter then set_meter(operation.machine, args.meter) end
if not args.pause_ms then return '"yes"' end

local due = NOW + args.pause_ms
redis.call('HDEL', key, 'lease', 'worker', 'renewed', 'unreadable')
if args.unreadable then redis.call('HSET', key, 'unreadable', args.unreadable) end
if args.watched_region then
  redis.call('HSET', key, 'watching', args.watched_region)
  redis.call('SADD', PREFIX .. 'watching:' .. args.watched_region, args.operation)
  -- An update that came while the step ran would otherwise wait out the pause.
  if redis.call('HEXISTS', key, 'sighting') == 1 then due = NOW end
end
schedule(args.operation, due)
return '"yes"'
