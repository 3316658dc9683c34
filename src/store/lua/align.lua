-- Brings one batch of slots into line with its offering. Its place is kept in
-- Redis, so any process can finish what another began.
--
-- Returns 1 while there is more to do.

local BATCH = 100

local meta = redis.call('HMGET', META, 'format', 'offerings')
if meta[1] ~= FORMAT or not meta[2] then return 0 end

-- At random, so that an offering which is never done keeps no other waiting.
local offering = redis.call('HRANDFIELD', UNALIGNED)
if not offering then
  redis.call('HSET', META, 'seeded', 1)
  return 0
end

local key = offering_key(offering)
local first = tonumber(redis.call('HGET', UNALIGNED, offering))
local count, extent, shape = unpack(redis.call('HMGET', key, 'count', 'extent', 'shape'))
local past_last = math.min(first + BATCH, extent)
redis.call('HSET', UNALIGNED, offering, past_last)
local shown = first > 0 and tonumber(redis.call('HGET', key, 'shown')) or 0
for index = first, past_last - 1 do
  if align_slot(offering, index, shown) then shown = shown + 1 end
end
redis.call('HSET', key, 'shown', shown)

if past_last < tonumber(extent) then return 1 end

if redis.call('HDEL', key, 'again') == 1 then
  redis.call('HSET', UNALIGNED, offering, 0)
else
  redis.call('HDEL', UNALIGNED, offering)
  redis.call('HSET', key, 'extent', count)
  if shape == '' then
    redis.call('DEL', key)
    redis.call('SREM', PREFIX .. 'offerings', offering)
  end
end
return 1
