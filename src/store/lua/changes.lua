-- Reads a page of the machines that changed after a revision, oldest first.
--
-- Returns {history, head, floor, the revision reached, shapes by name, rows}, or nil if the store is closed.
-- Retirements at or below the floor have been forgotten. The rows are one JSON text, which costs far less to send
-- and read than nested replies: each is an id, a revision and a stored row, with '' for a part that is absent.

local after = ARGV[1]
local MAX_ROWS = 125

if not is_open() then return false end

local rows, named, bytes = {}, {}, 0
local changed = redis.call('ZRANGEBYSCORE', CHANGES, '(' .. after, '+inf', 'WITHSCORES', 'LIMIT', 0, MAX_ROWS)
for at = 1, #changed, 2 do
  local row = stored_row(machine_key(changed[at]))
  if row[2] then named[row[2]] = true end
  for part = 1, #row do row[part] = row[part] or '' end
  rows[#rows + 1] = { changed[at], changed[at + 1], row }
  bytes = bytes + #row[4]
  if bytes > REPLY_BYTES then break end
end
local shapes = {}
for name in pairs(named) do shapes[#shapes + 1] = { name, shape_named(name) } end

-- A failover or a restore can take revisions back, and either changes the replication id.
local meta = redis.call('HMGET', META, 'id', 'revision', 'floor')
local replication = redis.call('INFO', 'replication'):match('master_replid:(%x+)')
local reached = #rows > 0 and rows[#rows][2] or meta[2] or 0
return { meta[1] .. replication, meta[2] or 0, meta[3] or 0, reached, shapes, #rows > 0 and cjson.encode(rows) or '[]' }
