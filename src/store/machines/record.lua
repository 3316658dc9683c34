-- Reads machines' records, as `Record` in `record.rs` takes them.

local ALIASES = PREFIX .. 'aliases'
local SPECS = PREFIX .. 'shapes'

local function retired_key(id) return PREFIX .. 'retired:' .. id end

local specs_read = {}

local function spec_named(name)
  if not name then return nil end
  specs_read[name] = specs_read[name] or redis.call('HGET', SPECS, name) or nil
  return specs_read[name]
end

-- A key of the wrong type reads as an unreadable record, and stops nothing else.
local function record_at(key)
  local record, is_wrong_type = read_fields(key,
    'state', 'shape', 'host', 'binding', 'error', 'since', 'withdrawn')
  if is_wrong_type then return { state = 'unreadable' } end
  record.shape = spec_named(record.shape)
  return record
end
