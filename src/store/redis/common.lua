-- Stands before every script. KEYS[1] is the store's meta key, and every other key shares its
-- prefix. `script.rs` defines FORMAT, and `args` for each script.
--
-- Redis never rolls a script back, so a script checks first and writes last.
-- Any script may be sent twice, since a reply can be lost.

local META = KEYS[1]
local PREFIX = META:sub(1, -#'meta' - 1)
local QUEUE = PREFIX .. 'queue'
local PARKED = PREFIX .. 'parked'
local CHANGES = PREFIX .. 'changes'
local HOLDS = PREFIX .. 'holds'

-- A page ends with the entry that takes it past this, so that no reply holds Redis up.
local REPLY_BYTES = 1024 * 1024

local function machine_key(id) return PREFIX .. 'machine:' .. id end
local function marks_key(id) return PREFIX .. 'marks:' .. id end
local function operation_key(id) return PREFIX .. 'operation:' .. id end

local clock = redis.call('TIME')
local NOW = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- Redis would write a number as a float, which takes several times as long.
local function digits(number) return string.format('%d', number) end

local function arguments_from(first)
  local rest = {}
  for position = first, #ARGV do rest[#rest + 1] = ARGV[position] end
  return rest
end

-- Lua writes an empty list as a JSON object, so a reply leaves an empty list out.
local function unless_empty(list) return #list > 0 and list or nil end

-- An absent or unreadable value reads as an empty table.
local function decode_json(json)
  local is_json, value = pcall(cjson.decode, json)
  return is_json and type(value) == 'table' and value or {}
end

-- Gives the named fields of a hash as a table, and whether the key has another type.
local function read_fields(key, ...)
  local values = redis.pcall('HMGET', key, ...)
  local fields = {}
  for position, name in ipairs({ ... }) do fields[name] = values[position] or nil end
  return fields, values.err ~= nil
end

local function size_of(fields)
  local bytes = 0
  for _, value in pairs(fields) do bytes = bytes + #value end
  return bytes
end

-- False while the store is empty, being filled, or in a format that we do not know.
local function is_open()
  local meta = read_fields(META, 'format', 'seeded', 'surveyed')
  return meta.format == FORMAT and meta.seeded and meta.surveyed
end

-- True too of a restored store, which stays closed until it has been compared with the cloud.
local function has_records()
  return is_open() or redis.call('HEXISTS', META, 'restored') == 1
end

-- Lets the script write to a full Redis, as work that frees memory must. Redis refuses a script
-- for lack of memory only at its first write, and never refuses a DEL.
local function allow_when_full() redis.call('DEL', PREFIX .. 'nothing') end

-- Appends to a list of limited length, and returns the entry that fell off its far end.
local function push_bounded(key, value, limit)
  return redis.call('RPUSH', key, value) > limit and redis.call('LPOP', key)
end
