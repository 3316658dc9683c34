-- Stands before the scripts that write what the provider did by itself. That has a trail of its own, so that it pushes
-- out no operator's order. An entry is written once, however often its deed is tried.

local MAX_OWN_ENTRIES = 10000

local function audit(entry)
  redis.call('ZADD', PREFIX .. 'own-audit', 'NX', digits(NOW), entry)
  redis.call('ZREMRANGEBYRANK', PREFIX .. 'own-audit', 0, -MAX_OWN_ENTRIES - 1)
end
