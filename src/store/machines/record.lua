-- Reads machines' records, as `Record` in `record.rs` takes them.

local ALIASES = PREFIX .. 'aliases'
local SPECS = PREFIX .. 'shapes'
local FREE = 'SPECULATIVE'
local BY_HAND = 'by-hand'
local TOKEN_DIGITS = 32
local MAX_MARKS_READ = 16

local function retired_key(id) return PREFIX .. 'retired:' .. id end

local specs_read = {}

local function spec_named(name)
  if not name then return nil end
  specs_read[name] = specs_read[name] or redis.call('HGET', SPECS, name) or nil
  return specs_read[name]
end

-- For a record that does not say which shard moved it, as in format 1. A fence mark is a token and
-- then its call's operation, so it shows whose call that was.
local function mover_by_marks(id)
  local marks = redis.pcall('HRANDFIELD', marks_key(id), MAX_MARKS_READ, 'WITHVALUES')
  local shards = {}
  local by_operation = {}
  for position = 1, #marks, 2 do
    local shard = marks[position]
    if shard ~= '' and shard ~= BY_HAND then
      shards[#shards + 1] = shard
      by_operation[marks[position + 1]:sub(TOKEN_DIGITS + 1)] = shard
    end
  end
  if #shards <= 1 then return shards[1] end
  local latest = read_fields(machine_key(id), 'configure', 'drain', 'create')
  return by_operation[latest.configure] or by_operation[latest.drain] or by_operation[latest.create]
end

-- `owner` is set only where shards are told apart. Elsewhere a machine that has been bought belongs
-- to the shard that last moved it.
local function owner_of(id, state, owner, last_mover)
  if owner then return owner end
  if not state or state == FREE or last_mover == '' then return nil end
  if last_mover and last_mover ~= BY_HAND then return last_mover end
  return mover_by_marks(id)
end

-- A key of the wrong type reads as an unreadable record, and stops nothing else.
local function record_at(key, id)
  local record, is_wrong_type = read_fields(key,
    'state', 'shape', 'host', 'binding', 'error', 'since', 'withdrawn', 'owner', 'shard')
  if is_wrong_type then return { state = 'unreadable' } end
  record.shape = spec_named(record.shape)
  record.owner = owner_of(id, record.state, record.owner, record.shard)
  record.shard = nil
  return record
end
