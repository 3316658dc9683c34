-- Each script runs after the files that src/store/scripts.rs names for it, and sees their locals.
std = "lua51"
max_line_length = 120
read_globals = { "redis", "cjson", "KEYS", "ARGV" }

local function shares(path)
  files[path] = { ignore = { "211" } }
  local names = {}
  for line in io.lines(path) do
    local declared = line:match("^local function ([%w_]+)") or line:match("^local ([%w_, ]+) =") or ""
    for name in declared:gmatch("[%w_]+") do names[#names + 1] = name end
  end
  return names
end

local preludes = {
  "common", "shapes", "slots", "failing_clusters", "owners", "endings", "parking", "marks", "memory", "found", "own_audit",
}
for _, name in ipairs(preludes) do
  for _, shared in ipairs(shares("src/store/lua/" .. name .. ".lua")) do read_globals[#read_globals + 1] = shared end
end
files["src/store/lua/orders"] = { globals = shares("src/store/lua/orders/common.lua") }
