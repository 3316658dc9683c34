-- Checks that each of these machines has the operation that its state needs, and queues one that the queue has lost.
--
-- Returns the ids of those that have none.

local orphans = {}
for _, id in ipairs(ARGV) do
  local operation, is_lost = operation_of(id)
  if is_lost then orphans[#orphans + 1] = id end
  if operation and not redis.call('ZSCORE', QUEUE, operation) and not redis.call('ZSCORE', PARKED, operation) then
    schedule(operation, NOW)
  end
end
return orphans
