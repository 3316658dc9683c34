-- Reads machines' records, as `Record` in `record.rs` takes them.

local ALIASES = PREFIX .. 'aliases'
local SPECS = PREFIX .. 'shapes'
local FREE = 'SPECULATIVE'

local function retired_key(id) return PREFIX .. 'retired:' .. id end

local specs_read = {}

local function spec_named(name)
  if not name then return nil end
  specs_read[name] = specs_read[name] or redis.call('HGET', SPECS, name) or nil
  return specs_read[name]
end

-- `owner` is set only where shards are told apart. Elsewhere a machine that has been bought belongs
-- to the shard that last moved it.
local function owner_of(state, owner, last_mover)
  return owner or (state ~= FREE and last_mover ~= '' and last_mover) or nil
end

-- A key of the wrong type reads as an unreadable record, and stops nothing else.
local function record_at(key)
  local record, is_wrong_type = read_fields(key,
    'state', 'shape', 'host', 'binding', 'error', 'since', 'withdrawn', 'owner', 'shard')
  if is_wrong_type then return { state = 'unreadable' } end
  record.shape = spec_named(record.shape)
  record.owner = owner_of(record.state, record.owner, record.shard)
  record.shard = nil
  return record
end
