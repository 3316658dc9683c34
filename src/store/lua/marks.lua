-- Stands before the scripts that read or add fence marks.
--
-- A mark is the token, and then the call's operation id. It ends in TRANSIENT until a call of that shard's has begun
-- work on the machine.

local MAX_MARKS, MAX_MARKS_ON_STRAY, TRANSIENT = 256, 16, '?'

-- Shards and their marks, in turn. An earlier version kept any number.
local function marks_of(id)
  if redis.call('HLEN', marks_key(id)) <= MAX_MARKS then return redis.call('HGETALL', marks_key(id)) end
  local marks = {}
  for _, shard in ipairs(redis.call('HRANDFIELD', marks_key(id), MAX_MARKS)) do
    marks[#marks + 1] = shard
    marks[#marks + 1] = redis.call('HGET', marks_key(id), shard)
  end
  return marks
end

-- Drops a transient mark if there is one, and never the mark of the shard that last began work.
local function make_room_for_mark(id, limit)
  if redis.call('HLEN', marks_key(id)) < limit then return end
  local marks, spared, dropped = marks_of(id), redis.pcall('HGET', machine_key(id), 'shard'), nil
  for at = 1, #marks, 2 do
    if marks[at] ~= spared then
      dropped = marks[at]
      if marks[at + 1]:sub(-1) == TRANSIENT then break end
    end
  end
  redis.call('HDEL', marks_key(id), dropped)
end
