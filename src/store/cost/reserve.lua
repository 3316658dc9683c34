-- Starts a Create's meter, if the spend cap has room for its server.

if redis.call('HGET', operation_key(args.operation), 'lease') ~= args.lease then
  return '"stale_lease"'
end
local spend = read_fields(SPEND, 'cap', 'total', 'counted')
if not spend.cap then return '"no_cap"' end

local _, rate = meter_parts(args.meter)
local _, _, account = meter_parts(redis.call('HGET', METERS, args.machine) or '')
if account ~= LAUNCHING and rate ~= '0' then
  if not spend.counted then return '"uncounted"' end
  if (spend.total or 0) + rate > tonumber(spend.cap) then return '"refused"' end
end
allow_when_full()
set_meter(args.machine, args.meter)
return '"granted"'
