-- Turns and calls are read once per script, changed in memory, and written once by commit().
local MAX_HISTORY = 60
local turns, turn_list = {}, {}
local counts, notices, ended = {}, {}, {}
local due -- the earliest timer that this script set
-- Work that one script may do beyond its request. What is left goes to a timer, so Redis never blocks for long.
local budget = 250

local function count(name, by) counts[name] = (counts[name] or 0) + by end

local function arm(timer, at)
  redis_call('ZADD', TIMERS, at, timer)
  if not due or at < due then due = at end
end

local function arm_call(call, at)
  call.timer = true
  arm('c' .. call.id, at)
end

local function disarm_call(call)
  if call.timer then
    call.timer = nil
    redis_call('ZREM', TIMERS, 'c' .. call.id)
  end
end

local function adopt_turn(batch, meta)
  local turn = { id = batch, key = P .. 'turn:' .. batch, meta = meta, calls = {}, fields = {}, events = {} }
  turns[batch] = turn
  turn_list[#turn_list + 1] = turn
  return turn
end

local function adopt_call(turn, index, call)
  call.id, call.index, call.turn = turn.id .. '-' .. index, index, turn
  turn.calls[index] = call
  return call
end

local function load_turn(batch)
  if turns[batch] == nil then
    local meta = redis_call('HGET', P .. 'turn:' .. batch, 'meta')
    if meta then adopt_turn(batch, decode(meta)) else turns[batch] = false end
  end
  return turns[batch] or nil
end

local function call_at(turn, index)
  index = tostring(index)
  if turn.calls[index] then return turn.calls[index] end
  local stored = redis_call('HGET', turn.key, 'c' .. index)
  return stored and adopt_call(turn, index, decode(stored)) or nil
end

local function load_call(id)
  local batch, index = split_id(id)
  local turn = batch and load_turn(batch)
  return turn and call_at(turn, index) or nil
end

-- Reads the calls of many operations with one command per turn, and sets `call` on each.
local function load_calls(operations)
  local wanted = {}
  for _, op in ipairs(operations) do
    op.batch, op.index = split_id(op.id)
    append(wanted, op.batch, 'c' .. op.index)
  end
  for batch, fields in pairs(wanted) do
    local stored = redis_call('HMGET', P .. 'turn:' .. batch, 'meta', unpack(fields))
    if stored[1] then
      local turn = adopt_turn(batch, decode(stored[1]))
      for i, field in ipairs(fields) do
        if stored[i + 1] then adopt_call(turn, string.sub(field, 2), decode(stored[i + 1])) end
      end
    end
  end
  for _, op in ipairs(operations) do
    op.call = turns[op.batch] and turns[op.batch].calls[op.index] or nil
  end
end

local function store(turn, field, value)
  turn.fields[field] = value
end

-- Adds a line to the call's history. A long one keeps its start and its end.
local function record(call, kind, detail)
  local history = call.history or {}
  if #history >= MAX_HISTORY then table.remove(history, MAX_HISTORY / 2) end
  history[#history + 1] = { now - call.turn.meta.at, kind, detail }
  call.history = history
end

-- Something for the sender of this script to log.
local function notice(event, call)
  notices[#notices + 1] = { event, call.id, call.tool or '', call.turn.meta.trace_id }
end

local function emit(turn, event)
  turn.events[#turn.events + 1] = event
end

-- The status that a call gets if it has not started by now: it was cancelled, or its turn ran out of time.
local function too_late(call)
  local meta = call.turn.meta
  if call.cancelled or meta.closing == 'cancelled' then return 'cancelled' end
  -- A turn that has begun to close stays late, even if Redis's clock is set back.
  if (meta.closing or (meta.deadline and meta.deadline <= now)) and call.answer ~= 'pending' then return 'timeout' end
end

local function backoff(call, tries)
  local jitter = tonumber(string.sub(redis.sha1hex(call.id .. tries), 1, 4), 16) / 65535
  return math.floor(math.min(200 * 2 ^ (tries - 1), 30000) * (0.5 + jitter / 2))
end
