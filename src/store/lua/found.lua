-- Stands before the scripts that write a machine which was found in the cloud or in the Go provider's file.

-- `fields` is a JSON object. A machine that is not at rest comes with its operation.
local function write_found(id, state, slot, host, fields, operation, kind, terms, journal)
  local machine = machine_key(id)
  for field, value in pairs(decoded(fields)) do
    if field == 'shape' then set_shape(machine, value) else redis.call('HSET', machine, field, value) end
  end
  redis.call('HDEL', machine, 'withdrawn')
  if host ~= '' then set_host(id, host) end
  if operation == '' then
    set_state(id, state)
  else
    begin_operation(operation, kind, terms, id, state)
    redis.call('HSET', operation_key(operation), 'journal', journal)
  end

  local offering, index, generation = slot_of(id)
  if generation then
    -- A later generation takes the slot from the first, which seeding may have put there.
    local sitting = machine_id(offering, index)
    if generation > select(3, slot_of(sitting)) then
      if machine_row(sitting)[1] == 'SPECULATIVE' then retire(sitting) end
      redis.call('HSET', GENERATIONS, slot_name(offering, index), generation)
    end
  elseif slot ~= '' then
    redis.call('HSET', machine, 'slot', slot)
    redis.call('HSET', LODGERS, slot, id)
    offering, index = slot_of(id)
    align_slot(offering, index, 0)
  end
end
