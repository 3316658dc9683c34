-- Stands before the scripts that must know whether a machine between states still has its operation.

-- What each such state was running. What had failed a FAILED machine is known only to its operation.
local WORK_OF = { CREATING = 'create', CONFIGURING = 'configure', DRAINING = 'drain', DELETING = 'delete',
  FAILED = 'unknown' }

-- The machine's operation if there is one that a worker could claim, and whether it needs one and has none.
local function operation_of(id)
  local state, operation = unpack(redis.pcall('HMGET', machine_key(id), 'state', 'operation'))
  if not WORK_OF[state] then return false, false end
  local stored = operation and redis.pcall('HMGET', operation_key(operation), 'machine', 'ended') or {}
  local is_whole = stored[1] == id and not stored[2]
  return is_whole and operation, not is_whole
end
