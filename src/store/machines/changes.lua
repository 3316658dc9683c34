-- Reads a page of the machines that changed after a revision, oldest first.
-- The reply is null if the store is closed.

local MAX_ROWS = 125

if not is_open() then return 'null' end

local changed = redis.call('ZRANGEBYSCORE', CHANGES, '(' .. args.after, '+inf',
  'WITHSCORES', 'LIMIT', 0, MAX_ROWS)
local rows = {}
local specs = {}
local bytes = 0
local reached
for position = 1, #changed, 2 do
  local id = changed[position]
  reached = changed[position + 1]
  -- In the order of the fields of `Record`.
  local record = redis.pcall('HMGET', machine_key(id),
    'state', 'shape', 'host', 'binding', 'error', 'since', 'withdrawn', 'owner', 'shard')
  if record.err then record = { 'unreadable' } end
  local state, spec_name, _, binding, _, _, _, owner, last_mover = unpack(record)
  record[8] = owner_of(id, state, owner, last_mover)
  record[9] = nil
  if spec_name then specs[spec_name] = spec_named(spec_name) end
  for field = 1, 8 do record[field] = record[field] or cjson.null end
  rows[#rows + 1] = { id, reached, record }
  bytes = bytes + #(binding or '')
  if bytes > REPLY_BYTES then break end
end

-- A failover or a restore can take revisions back, and either changes the replication id.
local replication_id = redis.call('INFO', 'replication'):match('master_replid:(%x+)')
local meta = read_fields(META, 'id', 'revision', 'floor')
local head = tonumber(meta.revision) or 0
return cjson.encode({
  history = meta.id .. replication_id,
  head = head,
  floor = tonumber(meta.floor) or 0,
  reached = tonumber(reached) or head,
  specs = specs,
  rows = unless_empty(rows),
})
