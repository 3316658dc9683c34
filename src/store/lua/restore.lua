-- Writes one machine into a store that is being filled. The arguments after the first are write_found's.
--
-- Returns 1, or 0 if this is not the store that was being filled, or it has opened since.

local store, id = unpack(ARGV)

local meta = redis.call('HMGET', META, 'id', 'surveyed')
if meta[1] ~= store or meta[2] then return 0 end
if redis.call('SISMEMBER', OCCUPIED, id) == 0 then write_found(unpack(ARGV, 2)) end
return 1
