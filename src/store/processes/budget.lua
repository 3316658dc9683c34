-- The pool's one rate budget for a cloud service: requests take evenly spaced turns.
-- The reply is how many milliseconds the caller must wait for its turn.

local BUDGET = PREFIX .. 'budget'
-- How long the rate stays halved after a pause.
local SLOW_MS = 30000

local slow_field = args.service .. ':slow'
local stored = read_fields(BUDGET, args.service, slow_field)
local turn = math.max(NOW, stored[args.service] or 0)

allow_when_full()
if args.pause_ms then
  local resume_at = NOW + args.pause_ms
  redis.call('HSET', BUDGET,
    args.service, digits(math.max(turn, resume_at)), slow_field, digits(resume_at + SLOW_MS))
  return '0'
end

local is_slow = NOW < tonumber(stored[slow_field] or 0)
local interval_ms = is_slow and args.interval_ms * 2 or args.interval_ms
redis.call('HSET', BUDGET, args.service, digits(turn + interval_ms))
return digits(turn - NOW)
