-- Changes what has been learnt about an offering, unless its spec or its measurement has changed since it was read.
-- The arguments after those two are pairs of field and value; an empty value removes the field.
--
-- Returns 1 if it did.

local offering, spec, measurement = unpack(ARGV, 1, 3)
local key = offering_key(offering)

if redis.call('HGET', key, 'spec') ~= spec or (redis.call('HGET', key, 'measurement') or '') ~= measurement then
  return 0
end
for at = 4, #ARGV, 2 do
  local field, value = ARGV[at], ARGV[at + 1]
  if (redis.call('HGET', key, field) or '') ~= value then
    if value == '' then redis.call('HDEL', key, field) else redis.call('HSET', key, field, value) end
    if field == 'shape' or field == 'allowance' then realign(offering) end
  end
end
return 1
