-- Fires timers, reclaims expired leases and resends vanished messages. Every worker and waiting pool runs it.
-- request: takes_spans
-- reply: {chords: the batches whose chord body is due}
local GAP, CALM, UPKEEP = 750, 1500, 400
local BREATHER = 5 -- between two pieces of work on the index or on memory
local FEW_TURNS = 25 -- for the index at once, so that no call waits long behind them
local reply = {}

local function revisit_lines(cursor)
  local page = redis_call('HSCAN', lines.KEY, cursor, 'COUNT', 100)
  for i = 2, #page[2], 2 do work.touch(page[2][i]) end
  if page[1] ~= '0' then timers.arm('l' .. page[1], now) end
  work.budget = work.budget - 100
end

local function offer_chord(turn)
  if not turn.meta.chord then return end
  append(reply, 'chords', turn.id)
  timers.arm('h' .. turn.id, now + 2000)
end

local function with(load, act)
  return function(name)
    local found = load(name)
    if found then act(found) end
  end
end

local run_out = with(calls.load, function(call) endings.run_out(call) end)

local function end_waits()
  for _, id in ipairs(waits.take_due()) do work.isolated(run_out, id) end
end

-- By a timer's first letter: what is done with the rest of it.
local TIMERS = {
  c = run_out,
  d = with(turns.load, function(turn) turns.close(turn, 'timeout') end),
  f = with(turns.load, function(turn) turn.hungry = true end),
  h = with(turns.load, offer_chord),
  g = work.touch,
  j = function(id) jobs.tend(id) end,
  l = revisit_lines,
  k = function(name) keys.expire(sub(name, 1, 2), sub(name, 3)) end,
  m = function(mark) redis_call('ZREM', doubts.KEY, mark) end,
  p = calls.load, -- `commit` goes on letting go of its children.
  s = function(id) sessions.advance(id) end,
  t = function(id) twins.drain(id) end,
  w = end_waits,
}

local state = redis_call('HMGET', STATE, 'swept', 'calm', 'chores', 'cursor', 'history')
local last, calm = tonumber(state[1]) or now, tonumber(state[2]) or 0
local gap = now - last > GAP
-- Nobody has swept for a while, so maybe nobody could renew either. Healthy workers get a moment to do so.
if gap and last >= calm then calm = now + CALM end
if gap or (tonumber(state[3]) or 0) <= now then
  local restarted = work.isolated(catalogue.review)
  calm = math.max(calm, restarted or 0)
  local page = redis_call('SSCAN', P .. 'routes', state[4] or 0, 'COUNT', 50)
  for _, route in ipairs(page[2]) do work.isolated(routes.review, route, restarted) end
  local unfinished = work.budget <= 0 or page[1] ~= '0'
  if state[5] then work.isolated(copies.review) end
  local tidy = work.isolated(index.update, FEW_TURNS) ~= false
  tidy = not work.isolated(memory.relieve) and tidy
  local again = now + (unfinished and 0 or tidy and UPKEEP or BREATHER)
  if again < now + UPKEEP then work.due = math.min(work.due or again, again) end
  redis_call('HSET', STATE, 'cursor', page[1], 'chores', again)
  work.budget = math.max(work.budget, 100)
end
redis_call('HSET', STATE, 'swept', now, 'calm', calm)

if calm <= now then
  local expired = redis_call('ZRANGEBYSCORE', LEASES, '-inf', now, 'LIMIT', 0, 100)
  for _, attempt in ipairs(expired) do work.isolated(attempts.lose_lease, attempt) end
  if #expired == 100 then work.due = now end
end
for _, timer in ipairs(redis_call('ZRANGEBYSCORE', timers.KEY, '-inf', now, 'LIMIT', 0, 100)) do
  -- An earlier timer may have cancelled or moved this one.
  if work.budget > 0 and (tonumber(redis_call('ZSCORE', timers.KEY, timer)) or math.huge) <= now then
    redis_call('ZREM', timers.KEY, timer)
    work.isolated(TIMERS[sub(timer, 1, 1)], sub(timer, 2))
  end
end
local soonest = tonumber(redis_call('ZRANGE', timers.KEY, 0, 0, 'WITHSCORES')[2])
if soonest then work.due = math.min(work.due or soonest, soonest) end
local spans = request.takes_spans and redis_call('LPOP', P .. 'spans', 200)
for _, span in ipairs(spans or {}) do work.ended[#work.ended + 1] = span end
work.budget = math.max(work.budget, 100)
return commit.run(reply)
