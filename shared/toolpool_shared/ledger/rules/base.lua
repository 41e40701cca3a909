-- Opens every script. ARGV[1] is the key prefix, ARGV[2] the request as JSON, and the rest are blobs:
-- JSON that Python wrote and the ledger stores unread. A request names a blob by its position.
local P, request = ARGV[1], cjson.decode(ARGV[2])
local redis_call, encode, decode, concat = redis.call, cjson.encode, cjson.decode, table.concat
local clock = redis_call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local LEASES, TIMERS, COUNTS = P .. 'leases', P .. 'timers', P .. 'counts'

local function split_id(id)
  local batch, index = string.match(id, '^(.*)%-(%d+)$')
  return batch, index
end

local function append(lists, name, first, second)
  local list = lists[name]
  if not list then
    list = {}
    lists[name] = list
  end
  list[#list + 1] = first
  list[#list + 1] = second
end

-- Wakes one worker of a crew: the workers that serve the same set of queues.
local function ring(crew)
  local bell = P .. 'bell:' .. crew
  if redis_call('EXISTS', bell) == 0 then
    redis_call('RPUSH', bell, 1)
    redis_call('PEXPIRE', bell, 5000)
  end
end

local function notify(inbox, message)
  local key = P .. 'inbox:' .. inbox
  if redis_call('RPUSH', key, message) == 1 then redis_call('PEXPIRE', key, 30000) end
end
