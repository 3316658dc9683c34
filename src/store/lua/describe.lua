-- Reads all that is known of one machine, named by its id, a retired id, its server's id or its address.
--
-- Returns {now, id, 1 if it is retired, machine row, code, hold, marks, {{operation, due, fields}, ...}}
-- with the newest operation first, or nil if there is no such machine.

local MAX_OPERATIONS = 20

local id = redis.call('HGET', ALIASES, ARGV[1]) or ARGV[1]
local is_retired = redis.call('EXISTS', machine_key(id)) == 0
local key = is_retired and PREFIX .. 'retired:' .. id or machine_key(id)
local row = row_at(key)
if not row[1] then return false end

local operations, operation = {}, redis.pcall('HGET', key, 'last')
while type(operation) == 'string' and #operations < MAX_OPERATIONS do
  local fields = redis.pcall('HMGET', operation_key(operation),
    'previous', 'kind', 'accepted', 'deadline', 'ended', 'outcome', 'error', 'worker', 'journal', 'unworked',
    'unreadable')
  if not fields[2] then break end
  operations[#operations + 1] = { operation, redis.call('ZSCORE', QUEUE, operation), fields }
  operation = fields[1]
end
local hold, marks = redis.call('HGET', HOLDS, id), marks_of(id)
local code = row[5] and redis.call('HGET', key, 'code')
return { NOW, id, is_retired and 1 or 0, row, code, hold, marks, operations }
