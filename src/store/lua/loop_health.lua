-- Records that a background loop has started, or how its latest pass ended. `error` is empty unless it failed.

local name, doing, patience_ms, event, error = unpack(ARGV)
local LOOPS = PREFIX .. 'loops'

if redis.call('HGET', META, 'format') ~= FORMAT then return end

local health = decoded(redis.call('HGET', LOOPS, name))
if event == 'succeeded' or not health.last_good then health = { last_good = NOW, failures = 0, error = '' } end
if event == 'failed' then health.failures, health.error = health.failures + 1, error end
health.doing, health.patience_ms = doing, tonumber(patience_ms)
redis.call('HSET', LOOPS, name, cjson.encode(health))
