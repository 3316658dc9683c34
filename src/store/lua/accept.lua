-- Fences, records and queues one call.
--
-- Returns {verdict, operation, machine row}. The verdict is closed, full, fenced,
-- unknown, refused or accepted; in place of an operation, fenced has the mark.

local id, kind, from, running, to, operation, shard, token, terms, binding, blob = unpack(ARGV)
local MAX_STRAY_MARKS = 100000

-- Tokens are 32 hex digits. Lua's numbers hold 53 bits, and its string order
-- follows the locale, so they are compared 8 digits at a time.
local function is_after(new, old)
  for at = 1, 32, 8 do
    local a, b = tonumber(new:sub(at, at + 7), 16), tonumber(old:sub(at, at + 7), 16)
    if a ~= b then return a > b end
  end
  return false
end

if not is_open() then return { 'closed', false, false } end

local row = machine_row(id)
local state, shape = row[1], row[2]

-- The operation id doubles as the call's nonce: only our own second try has the same one.
if redis.call('EXISTS', operation_key(operation)) == 1 then return { 'accepted', operation, row } end

-- Asking costs a sixth of this script's time, and only a Configure brings much. Redis itself refuses the rest in time.
if binding ~= '' and is_nearly_full(#binding + #blob) then return { 'full', false, false } end

if token ~= '' then
  local mark = redis.call('HGET', marks_key(id), shard)
  local is_own_try = mark and mark:sub(1, #token + #operation) == token .. operation
  if mark and not is_own_try and not is_after(token, mark) then return { 'fenced', mark:sub(1, 32), false } end
  local is_stray = not state and redis.call('EXISTS', marks_key(id)) == 0
  if not mark then make_room_for_mark(id, state and MAX_MARKS or MAX_MARKS_ON_STRAY) end
  local is_transient = state ~= from and (not mark or mark:sub(-1) == TRANSIENT)
  redis.call('HSET', marks_key(id), shard, token .. operation .. (is_transient and TRANSIENT or ''))
  local oldest = is_stray and push_bounded('strays', id, MAX_STRAY_MARKS)
  if oldest and redis.call('EXISTS', machine_key(oldest)) == 0 then
    redis.call('DEL', marks_key(oldest))
  end
end

if not state then return { 'unknown', false, false } end
local latest = (state == running or state == to) and redis.call('HGET', machine_key(id), kind)
if latest then return { 'accepted', latest, row } end
if state ~= from then return { 'refused', false, row } end

local setup = kind == 'create' and shape and shape:find('create_timeout_ms', 1, true) and decoded(shape).setup
if setup and setup.create_timeout_ms then
  terms = cjson.encode({ timeout_ms = setup.create_timeout_ms, trace = decoded(terms).trace })
end
begin_operation(operation, kind, terms, id, running, kind, operation, 'shard', shard)
if row[7] then redis.call('HDEL', machine_key(id), 'withdrawn') end
if binding ~= '' then
  redis.call('HSET', machine_key(id), 'binding', binding)
  redis.call('HSET', operation_key(operation), 'blob', blob)
  row[4] = binding
end
row[1], row[6], row[7] = running, digits(NOW), false
return { 'accepted', operation, row }
