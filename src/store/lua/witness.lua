-- Reads, at one instant, all that decides whether a server may be touched.
--
-- Returns {machine row, its running operation, 1 if it is held, the paused workflows, and the kind, outcome and
-- journal of the operation named}, or nil if the store is closed.

local id, named = unpack(ARGV)

if not has_records() then return false end

local running = redis.pcall('HMGET', machine_key(id), 'operation')[1] or false
local operation = redis.pcall('HMGET', operation_key(named), 'kind', 'outcome', 'journal')
return { machine_row(id), running, redis.call('HEXISTS', HOLDS, id), redis.call('HKEYS', PREFIX .. 'pauses'),
  operation.err and { false, false, false } or operation }
