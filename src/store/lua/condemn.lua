-- Starts a machine on its way to FAILED, if it is still at rest on that server and nobody holds it.
--
-- Returns 1 if it did.

local id, server, operation, terms = unpack(ARGV)

local state, _, host = unpack(machine_row(id))
if not has_records() or (state ~= 'IDLE' and state ~= 'CONFIGURED') then return 0 end
if decoded(host).server ~= server or redis.call('HEXISTS', HOLDS, id) == 1 then return 0 end
condemn(id, operation, terms)
return 1
