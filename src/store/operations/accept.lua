-- Fences, records and queues one call.

-- Ids that name no machine get marks too, within these limits.
local MAX_UNKNOWN_IDS = 100000
local MAX_MARKS_ON_UNKNOWN_ID = 16
-- A mark ends in this until a call from its shard has begun work on the machine.
local NO_WORK_YET = '?'

local id = args.machine

local function is_nearly_full(more_bytes)
  local info = redis.call('INFO', 'memory')
  local function figure(name) return tonumber(info:match('\n' .. name .. ':(%d+)')) or 0 end
  local limit = figure('maxmemory')
  local used = figure('used_memory') - figure('mem_not_counted_for_evict')
  return limit > 0 and (used + more_bytes) * 100 > limit * args.full_percent
end

-- Lua's numbers hold 53 bits, and its string order follows the locale, so tokens are compared
-- 8 hex digits at a time.
local function is_newer(token, mark)
  for first = 1, TOKEN_DIGITS, 8 do
    local new = tonumber(token:sub(first, first + 7), 16)
    local old = tonumber(mark:sub(first, first + 7), 16)
    if new ~= old then return new > old end
  end
  return false
end

-- Drops a mark that began no work if there is one, and never that of the shard that last did.
local function make_room_for_mark(limit)
  if redis.call('HLEN', marks_key(id)) < limit then return end
  local spared = read_fields(machine_key(id), 'shard').shard
  local dropped
  for shard, mark in pairs(marks_of(id)) do
    if shard ~= spared then
      dropped = shard
      if mark:sub(-1) == NO_WORK_YET then break end
    end
  end
  redis.call('HDEL', marks_key(id), dropped)
end

local function write_mark(state, old_mark)
  local is_new_unknown_id = not state and redis.call('EXISTS', marks_key(id)) == 0
  if not old_mark then make_room_for_mark(state and MAX_MARKS or MAX_MARKS_ON_UNKNOWN_ID) end
  local has_begun_work = state == args.from_state or (old_mark and old_mark:sub(-1) ~= NO_WORK_YET)
  local mark = args.token .. args.operation .. (has_begun_work and '' or NO_WORK_YET)
  redis.call('HSET', marks_key(id), args.shard, mark)

  local oldest = is_new_unknown_id and push_bounded(PREFIX .. 'strays', id, MAX_UNKNOWN_IDS)
  if oldest and redis.call('EXISTS', machine_key(oldest)) == 0 then
    redis.call('DEL', marks_key(oldest))
  end
end

-- An offering may give its Creates a timeout of their own.
local function input_for(spec)
  local may_have_own = args.kind == 'create' and spec and spec:find('create_timeout_ms', 1, true)
  local options = may_have_own and decode_json(spec).setup
  if not (options and options.create_timeout_ms) then return args.input end
  local trace = decode_json(args.input).trace
  return cjson.encode({ timeout_ms = options.create_timeout_ms, trace = trace })
end

local function is_another_shards(owner)
  if owner then return owner ~= args.caller end
  return not args.is_first_shard
end

-- A person's call leaves the machine with its shard, or with the shard that was dealt the slot.
local function record_mover(record)
  if args.mover or args.kind == 'create' then
    redis.call('HSET', machine_key(id), 'shard', args.mover or '', 'moved', digits(NOW))
  end
  if args.caller then
    redis.call('HSET', machine_key(id), 'owner', args.caller)
  elseif args.mover and record.owner and record.owner ~= args.mover then
    redis.call('HDEL', machine_key(id), 'owner')
  end
end

if not is_open() then return '"closed"' end
local record = record_at(machine_key(id), id)
local state = record.state

-- The operation's id doubles as the call's nonce: only our own second try has the same id.
if redis.call('EXISTS', operation_key(args.operation)) == 1 then
  return cjson.encode({ repeated = { operation = args.operation, record = record } })
end
if args.caller and state and state ~= FREE and is_another_shards(record.owner) then
  -- An incremental shard never saw this slot go, and now writes its id off.
  if args.kind == 'create' then redis.call('HSET', machine_key(id), 'written-off', 1) end
  return cjson.encode({ another_shards = { owner = record.owner } })
end
-- Asking costs a sixth of this script's time, and only a Configure brings much. Redis itself
-- refuses the other calls in time.
if args.binding and is_nearly_full(#args.binding + #args.sealed_blob) then return '"full"' end

if args.token then
  local mark = redis.call('HGET', marks_key(id), args.shard)
  local own_mark = args.token .. args.operation
  if mark and mark:sub(1, #own_mark) ~= own_mark and not is_newer(args.token, mark) then
    return cjson.encode({ fenced = { mark = mark:sub(1, TOKEN_DIGITS) } })
  end
  write_mark(state, mark)
end

if not state then return '"unknown_machine"' end
local may_be_repeat = state == args.running_state or state == args.to_state
local latest = may_be_repeat and redis.call('HGET', machine_key(id), args.kind)
if latest then return cjson.encode({ repeated = { operation = latest, record = record } }) end
if state ~= args.from_state then return cjson.encode({ out_of_position = { record = record } }) end

begin_operation(args.operation, args.kind, input_for(record.shape), id, args.running_state,
  args.kind, args.operation)
record_mover(record)
if record.withdrawn then redis.call('HDEL', machine_key(id), 'withdrawn') end
if args.binding then
  redis.call('HSET', machine_key(id), 'binding', args.binding)
  redis.call('HSET', operation_key(args.operation), 'blob', args.sealed_blob)
end
if args.unanswered then redis.call('HSET', PREFIX .. 'unanswered', id, args.unanswered) end
record.state = args.running_state
record.since = digits(NOW)
record.withdrawn = nil
return cjson.encode({ begun = { record = record } })
