-- Writes servers' meters. A meter is its start, its rate and its account, with spaces between.

local METERS = PREFIX .. 'meters'
local SPEND = PREFIX .. 'spend'
local LAUNCHING = 'launching'
local STOPPED = 'stopped'

local function meter_parts(meter) return meter:match('^(%d+) (%d+) (.*)$') end

-- Keeps the sum of the rates, and queues the change for the ledger. A meter never goes back before
-- its own start, so no time is booked twice.
local function set_meter(id, meter)
  local stored = redis.call('HGET', METERS, id)
  local old = stored and meter_parts(stored) and stored or '0 0 none'
  local old_since, old_rate, old_account = meter_parts(old)
  local since, rate, account = meter_parts(meter)
  local stays_stopped = old_account == STOPPED and account ~= LAUNCHING
  if stays_stopped or (rate == old_rate and account == old_account) then return end

  local start = math.min(math.max(tonumber(since), tonumber(old_since)), NOW)
  local new = table.concat({ digits(start), rate, account }, ' ')
  redis.call('HSET', METERS, id, new)
  if rate ~= old_rate then redis.call('HINCRBY', SPEND, 'total', digits(rate - old_rate)) end
  redis.call('RPUSH', PREFIX .. 'meter-changes', old .. '\n' .. new)
end
