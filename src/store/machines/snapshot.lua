-- Reads, at one instant, all that decides whether a server may be touched.
-- The reply is null if the store is closed.

if not has_records() then return 'null' end

local key = machine_key(args.machine)
local operation = {}
if args.operation then
  operation = read_fields(operation_key(args.operation), 'kind', 'outcome', 'journal')
end
return cjson.encode({
  record = record_at(key, args.machine),
  running = read_fields(key, 'operation').operation,
  is_held = redis.call('HEXISTS', HOLDS, args.machine) == 1,
  paused = unless_empty(redis.call('HKEYS', PREFIX .. 'pauses')),
  operation = operation,
})
