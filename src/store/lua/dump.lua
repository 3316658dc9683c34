-- Reads as many of these machines as fit in one reply, and at least one, for a backup. Each is from one instant, with
-- its marks and its running operation. Values are as they are stored, but with each shape in place of its name.
--
-- Returns {{fields, marks, operation's fields}, ...}, or nil if the store is closed.

if not has_records() then return false end

local function fields_of(key)
  local fields = redis.pcall('HGETALL', key)
  return fields.err and {} or fields
end

local machines, bytes = {}, 0
for at, id in ipairs(ARGV) do
  local fields, operation = fields_of(machine_key(id)), {}
  for field = 1, #fields, 2 do
    if fields[field] == 'shape' then fields[field + 1] = shape_named(fields[field + 1]) or '' end
    if fields[field] == 'operation' then operation = fields_of(operation_key(fields[field + 1])) end
  end
  machines[at] = { fields, marks_of(id), operation }
  bytes = bytes + size_of(machines[at])
  if bytes > REPLY_BYTES then break end
end
return machines
