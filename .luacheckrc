-- A script runs after the shared files that its Rust declaration names, and sees their locals.
std = "lua51"
max_line_length = 100
read_globals = { "redis", "cjson", "KEYS", "ARGV", "FORMAT", "args" }

-- A shared file defines what only the files after it use.
local UNUSED_VARIABLE = { "211", "241" }
local shared_files = {
  "redis/common", "machines/record", "machines/record_writes", "machines/marks",
  "operations/queue", "operations/parking", "cost/meters", "transaction/writes",
}

for _, name in ipairs(shared_files) do
  local path = "src/store/" .. name .. ".lua"
  files[path] = { ignore = UNUSED_VARIABLE }
  for line in io.lines(path) do
    local declared = line:match("^local function ([%w_]+)") or line:match("^local ([%w_]+) =")
    if declared then table.insert(read_globals, declared) end
  end
end
