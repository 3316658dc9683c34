-- Stands before each of an operator's orders. All take the same arguments, and
-- return {1 if the order applies, what it does or why it does not}.

local id, dry_run, entry, detail = unpack(ARGV)
local MAX_AUDIT_ENTRIES = 10000

local state = machine_row(id)[1]
local running, has_none = operation_of(id)
local workflow, unreadable = unpack(running and redis.call('HMGET', operation_key(running), 'kind', 'unreadable') or {})
local is_lost = has_none or (state == 'FAILED' and unreadable)

local function refuse(why) return { 0, why } end

local function carry_out(effect, change)
  if dry_run == '0' then
    entry = cjson.decode(entry)
    entry.at, entry.effect = NOW, effect
    entry = cjson.encode(entry)
    change()
    push_bounded('audit', entry, MAX_AUDIT_ENTRIES)
  end
  return { 1, effect }
end
