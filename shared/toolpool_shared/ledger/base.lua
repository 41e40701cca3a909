-- Opens every script, and holds the only names that are not in a rule's table. ARGV[1] is the key prefix, ARGV[2] the
-- request as JSON, and the rest are blobs: JSON that Python wrote and the ledger stores unread. A request names a blob
-- by its position.
local P, request = ARGV[1], cjson.decode(ARGV[2])
local STATE, LEASES = P .. 'state', P .. 'leases'
local redis_call, encode, decode, concat = redis.call, cjson.encode, cjson.decode, table.concat
local clock = redis_call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local find, format, match, sub = string.find, string.format, string.match, string.sub

-- A whole number as text. Writing one is slow, and a script writes the same few again and again.
local digits = setmetatable({}, { __index = function(known, number)
  known[number] = format('%d', number)
  return known[number]
end })

-- A batch's id has 28 digits, and a call's has its index behind that.
local function split_id(id) return #id > 29 and sub(id, 1, 28), sub(id, 30) end

-- The whole number that follows `opening` in a text. To find a few is several times as quick as to decode it all.
local function number_after(text, opening)
  local _, last = find(text, opening, 1, true)
  return last and tonumber(match(text, '^%d+', last + 1))
end

local function append(lists, name, first, second)
  local list = lists[name] or {}
  local size = #list
  lists[name], list[size + 1], list[size + 2] = list, first, second
end

-- Lua passes only so many arguments at once.
local function in_bulk(command, key, values)
  for first = 1, #values, 2000 do redis_call(command, key, unpack(values, first, math.min(first + 1999, #values))) end
end
