-- Ends a comparison of records with servers, and opens a restored store, unless Redis has another history by now.

if redis.call('HGET', META, 'history') ~= ARGV[1] then return end
redis.call('HDEL', META, 'behind_since')
if redis.call('HDEL', META, 'restored') == 1 then redis.call('HSET', META, 'surveyed', 1) end
