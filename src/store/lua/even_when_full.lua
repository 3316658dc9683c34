-- Stands before the scripts that carry accepted work to its end, which is what frees a full Redis.
-- Redis refuses a script for lack of memory only at its first write, and never refuses a DEL.

redis.call('DEL', PREFIX .. 'nothing')
