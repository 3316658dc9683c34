-- Stands before the scripts that ask whether Redis has room for new work.

local FULL_SHARE = 0.9

local function is_nearly_full(more_bytes)
  local info = redis.call('INFO', 'memory')
  local function figure(name) return tonumber(info:match('\n' .. name .. ':(%d+)')) or 0 end
  local limit = figure('maxmemory')
  return limit > 0 and figure('used_memory') - figure('mem_not_counted_for_evict') + more_bytes > limit * FULL_SHARE
end
