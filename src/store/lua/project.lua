-- Ties the store to a cloud project. It may move to another only while no machine has, or is getting, a server.
-- One that has servers and no project yet, as after an import, takes only a project in which one of them was seen.
--
-- Returns the store's project, or nil.

local project, has_seen_a_server = ARGV[1], ARGV[2] == '1'
local PROJECT = PREFIX .. 'project'

local current = redis.call('GET', PROJECT)
if current == project then return current end
if current and redis.call('EXISTS', OCCUPIED) == 1 then return current end
if not current and not has_seen_a_server and redis.call('EXISTS', ALIASES) == 1 then return false end
redis.call('SET', PROJECT, project)
return project
