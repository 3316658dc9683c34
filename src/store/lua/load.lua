-- Writes one machine from a backup into a store that is being filled. The arguments after the id
-- are three runs, each a count and then that many fields and values: the machine's, its marks, and its operation's.
--
-- Returns 1, or 0 if the store has opened.

local id, at = ARGV[1], 2

if redis.call('HEXISTS', META, 'surveyed') == 1 or has_records() then return 0 end

local function write_run(key)
  local last = at + ARGV[at] * 2
  for field = at + 1, last, 2 do
    local name, value, is_record = ARGV[field], ARGV[field + 1], key == machine_key(id)
    if is_record and name == 'host' then
      set_host(id, value)
    elseif is_record and name == 'shape' then
      set_shape(key, value)
    else
      redis.call('HSET', key, name, value)
    end
  end
  at = last + 1
end

write_run(machine_key(id))
write_run(marks_key(id))
local state, operation = unpack(redis.call('HMGET', machine_key(id), 'state', 'operation'))
if state ~= 'SPECULATIVE' then redis.call('SADD', OCCUPIED, id) end
-- The generations were read after the machines, and a free slot may have had a whole life in between.
local offering, index, generation = slot_of(id)
if state == 'SPECULATIVE' and generation and machine_id(offering, index) ~= id then
  retire(id)
  return 1
end
touch(id)
if operation then
  write_run(operation_key(operation))
  -- The time since the backup was taken does not count against its deadline.
  redis.call('HDEL', operation_key(operation), 'lease', 'worker', 'watching')
  schedule(operation, NOW)
end
return 1
