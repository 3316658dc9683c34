-- Replaces a machine's shape, unless the machine has changed state since it was read.

local id, state, since, shape = unpack(ARGV)

local row = machine_row(id)
if row[1] == state and row[6] == since and row[2] ~= shape then
  set_shape(machine_key(id), shape)
  touch(id)
end
