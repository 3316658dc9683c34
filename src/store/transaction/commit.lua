-- Repeats a transaction's reads and, if each gives the same answer as before, makes its writes.

local words = args.words
local position = 1

-- The first and the last position of the next list of words.
local function next_list()
  local first = position + 1
  local last = position + words[position]
  position = last + 1
  return first, last
end

local function describe(value)
  if not value then return 'absent' end
  if type(value) == 'table' then return 'error' end
  return '=' .. value
end

local function next_check_holds()
  local reply = redis.pcall(unpack(words, next_list()))
  local values = (type(reply) == 'table' and not reply.err) and reply or { reply }
  local first, last = next_list()
  if #values ~= last - first + 1 then return false end
  for offset = 1, #values do
    if describe(values[offset]) ~= words[first + offset - 1] then return false end
  end
  return true
end

for _ = 1, args.check_count do
  if not next_check_holds() then return 'false' end
end

if args.is_allowed_when_full then allow_when_full() end
while position <= #words do
  local first, last = next_list()
  local named_write = NAMED_WRITES[words[first]]
  if named_write then
    named_write(unpack(words, first + 1, last))
  else
    redis.call(unpack(words, first, last))
  end
end
return 'true'
