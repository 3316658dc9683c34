-- Replaces a record with the later life that its server shows, unless the record has changed since it was read.
-- `was` and `since` are empty if there was none. The arguments after the audit entry are write_found's.
--
-- Returns 1 if it did.

local was, since, entry, id = unpack(ARGV)

local row = machine_row(id)
if (row[1] or '') ~= was or (row[6] or '') ~= since or redis.call('HEXISTS', HOLDS, id) == 1 then return 0 end
if was == '' then
  -- An id that has been retired never comes back.
  local offering, index, generation = slot_of(id)
  local is_retired = generation and generation < select(3, slot_of(machine_id(offering, index)))
  if not generation or is_retired then return 0 end
end

local running = operation_of(id)
if running then end_operation(running, id, 'OVERTAKEN') end
redis.call('HDEL', machine_key(id), 'operation', 'binding', 'verdict')
write_found(unpack(ARGV, 4))
audit(entry)
return 1
