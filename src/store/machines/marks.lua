-- Reads fence marks. A mark is the token, and then the id of the call's operation.

local MAX_MARKS = 256

-- Each shard's mark. Format 1 may hold more than MAX_MARKS, and then these are a sample.
local function marks_of(id)
  local key = marks_key(id)
  local sample = redis.call('HRANDFIELD', key, MAX_MARKS, 'WITHVALUES')
  local marks = {}
  for position = 1, #sample, 2 do marks[sample[position]] = sample[position + 1] end
  return marks
end
