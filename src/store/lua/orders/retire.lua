-- Ends a machine, so that its slot returns under a new id.
-- `detail` is JSON: the verdict, the operation and terms of its walk to FAILED, and a last_error.

detail = cjson.decode(detail)
local is_forced = detail.verdict == 'force'
local function give_verdict() redis.call('HSET', machine_key(id), 'verdict', detail.verdict) end

if not state then return refuse('there is no such machine') end
if redis.call('HEXISTS', HOLDS, id) == 1 then return refuse('it is held; release it first') end
if state == 'SPECULATIVE' then return refuse('it is a free slot') end
if state == 'unreadable' then return refuse('its record cannot be read') end
if running and not is_lost and workflow ~= 'recycle' and workflow ~= 'condemn' then
  return refuse('it is ' .. state .. '; wait, or cancel it first')
end

local failure = is_lost and WORK_OF[state]
  or running and decoded(redis.call('HGET', operation_key(running), 'terms')).failure
-- Recycle drains the server of a failed Configure by itself.
local may_run_pods = failure == 'unknown' or (machine_row(id)[4] and failure ~= 'configure')
if may_run_pods and not is_forced then return refuse('its server may run pods; move them, then add --force') end

local effect = 'deletes its server' .. (is_forced and ', even if it runs pods,' or ' once it is known to run no pods,')
return carry_out(effect .. ' and reissues its slot', function()
  if redis.call('HGET', machine_key(id), 'verdict') ~= 'force' then give_verdict() end
  if is_lost then
    fail_without_operation(id, detail.last_error)
  elseif running then
    hurry(running)
  else
    condemn(id, detail.operation, detail.terms)
  end
end)
