-- Stands before the scripts that make or retire machines.

local MAX_TOMBSTONES = 10000
-- How long a shard may take to see that a Delete has ended.
local NOTICE_MS = 30000
local GENERATIONS, LODGERS, UNALIGNED = PREFIX .. 'generations', PREFIX .. 'lodgers', PREFIX .. 'unaligned'

local function offering_key(offering) return PREFIX .. 'offering:' .. offering end
local function slot_name(offering, index) return string.format('%s-%03d', offering, index) end
local function realign(offering) redis.call('HSET', UNALIGNED, offering, 0) end

-- The id of the machine that fills a slot now, unless the slot has a lodger.
local function machine_id(offering, index)
  local slot = slot_name(offering, index)
  return slot .. '-g' .. (redis.call('HGET', GENERATIONS, slot) or 1)
end

-- A lodger is a machine with one of the Go provider's ids. Its record names its slot.
local function slot_of(id)
  local offering, index, generation = id:match('^([^/]+)%-(%d+)%-g(%d+)$')
  if not offering then
    offering, index = (redis.call('HGET', machine_key(id), 'slot') or ''):match('^(.+)%-(%d+)$')
  end
  return offering, tonumber(index), tonumber(generation)
end

-- The id stays among the changes for a while, so that front ends see it go, and
-- its record stays as long, so that an operator can read what happened to it.
local function retire(id)
  set_host(id, false)
  if redis.call('HEXISTS', machine_key(id), 'last') == 1 then
    delete_record(PREFIX .. 'retired:' .. id)
    redis.call('RENAME', machine_key(id), PREFIX .. 'retired:' .. id)
  end
  delete_record(machine_key(id))
  redis.call('SREM', OCCUPIED, id)
  redis.call('HDEL', HOLDS, id)
  touch(id)
  local oldest = push_bounded('tombstones', id, MAX_TOMBSTONES)
  if not oldest then return end
  delete_record(PREFIX .. 'retired:' .. oldest)
  local revision = redis.call('ZSCORE', CHANGES, oldest)
  if revision and redis.call('EXISTS', machine_key(oldest)) == 0 then
    local floor = redis.call('HGET', META, 'floor') or 0
    redis.call('HSET', META, 'floor', math.max(floor, revision))
    redis.call('ZREM', CHANGES, oldest)
    redis.call('DEL', marks_key(oldest))
  end
end

-- Makes a slot agree with its offering, unless its machine has a server. `shown`
-- counts the offering's free slots that are listed already. Returns whether this one is.
local function align_slot(offering, index, shown)
  local id = machine_id(offering, index)
  local key = machine_key(id)
  local count, shape, allowance = unpack(redis.call('HMGET', offering_key(offering), 'count', 'shape', 'allowance'))
  local state, has_shape, _, _, _, since, was_withdrawn = unpack(machine_row(id))
  if state and state ~= 'SPECULATIVE' then return false end
  if index >= tonumber(count or 0) or redis.call('HEXISTS', LODGERS, slot_name(offering, index)) == 1 then
    if state then retire(id) end
    return false
  end

  local withdrawn = allowance and shown >= tonumber(allowance) and '1'
  if withdrawn and not was_withdrawn and NOW - (tonumber(since) or 0) < NOTICE_MS then
    withdrawn = redis.call('HEXISTS', key, 'delete') == 0 and '1'
  end
  if has_shape ~= shape or withdrawn ~= was_withdrawn then
    if withdrawn then redis.call('HSET', key, 'withdrawn', 1) end
    if was_withdrawn and not withdrawn then redis.call('HDEL', key, 'withdrawn') end
    if has_shape ~= shape then set_shape(key, shape) end
    if state then touch(id) else set_state(id, 'SPECULATIVE') end
  end
  return not withdrawn
end
