-- Giving a call its result, and taking it out of wherever it waits.
local STRAYS = P .. 'strays'
local keys_to_drain = {}

local function attempt_of(call) return call.id .. ' ' .. call.token end

local function load_stray(attempt)
  local stored = attempt and redis_call('HGET', STRAYS, attempt)
  return stored and decode(stored) or nil
end

-- A stray is an attempt that its call has left behind but that still runs. It keeps its lease and its slots.
local function make_stray(call)
  local attempt = attempt_of(call)
  redis_call('HSET', STRAYS, attempt, encode({ held = call.held }))
  notify(string.match(call.token, '^[^.]*'), attempt)
  call.stray, call.held, call.token = attempt, nil, nil
end

local function free_window(turn)
  turn.meta.busy = turn.meta.busy - 1
  turn.hungry = true
end

-- `max_parallel` is a cap like any other: a stray keeps its call's place.
local function leave_window(call)
  call.in_window = nil
  local stray = load_stray(call.stray)
  if not stray then return free_window(call.turn) end
  stray.in_window = true
  redis_call('HSET', STRAYS, call.stray, encode(stray))
end

local function report_end(call, verdict)
  local tool, turn = call.tool or '', call.turn
  count('calls|' .. tool .. '|' .. verdict.status, 1)
  if verdict.replayed then count('replays|' .. tool, 1) end
  if turn.meta.trace then
    local spec = call.traced_here and 'null' or turn.fields['s' .. call.index]
      or redis_call('HGET', turn.key, 's' .. call.index)
    local facts = encode({ call.id, turn.meta.trace, turn.meta.at, verdict, call.history })
    ended[#ended + 1] = '[' .. facts .. ',' .. spec .. ']'
  end
end

-- The turn gets one answer per call, `r<i>`, which never changes. What is learned after `pending` or
-- `outcome_unknown` goes to `l<i>`.
local function answer(call, verdict, body)
  local turn, before = call.turn, call.answer
  if before == verdict.status then return end
  verdict.attempts = call.attempts
  local result = '[' .. encode(verdict) .. ',' .. (body or 'null') .. ']'
  record(call, 'result', verdict.status)
  call.answer = verdict.status
  if before then
    store(turn, 'l' .. call.index, result)
  else
    store(turn, 'r' .. call.index, result)
    turn.meta.open, turn.meta.bytes = turn.meta.open - 1, (turn.meta.bytes or 0) + #result
    turn.answered = turn.meta.open == 0
  end
  if before ~= 'outcome_unknown' then
    emit(turn, before and '["later",' .. call.index .. ']' or call.index)
    if verdict.status ~= 'pending' then report_end(call, verdict) end
  end
  if call.in_window then leave_window(call) end
end

local function withdraw(call)
  disarm_call(call)
  if call.state == 'queued' then
    redis_call('ZREM', P .. 'sent:' .. call.route, call.id)
    release(call)
  elseif call.state == 'running' then
    make_stray(call)
  elseif call.state == 'awaiting_approval' then
    redis_call('ZREM', P .. 'calls:awaiting_approval', call.id)
  elseif call.line then
    leave_line(call)
  elseif call.wait == 'key' then
    redis_call('ZREM', P .. 'waiters:' .. call.effect.key, call.id)
  end
  call.state, call.wait, call.woken = 'parked', nil, nil
end

local function close(call, verdict, body)
  local meta = call.turn.meta
  if call.answer == 'outcome_unknown' then redis_call('ZREM', P .. 'calls:unknown', call.id) end
  answer(call, verdict, body)
  meta.undone = meta.undone - 1
  if call.rested then meta.resting = meta.resting - 1 end
  count('backlog', -1)
  call.state = 'done'
  call.route, call.lease, call.retries, call.started, call.breaker, call.waits, call.since, call.rested = nil
end

local function park(call, wait, till)
  call.state, call.wait = 'parked', wait
  record(call, 'parked', wait)
  if till then arm_call(call, till) end
end

-- Sends a call that has left its turn's window, for a person's approval, back through it.
local function resume(call)
  local turn = call.turn
  record(call, 'queued')
  if not turn.meta.width or call.in_window then return send(call) end
  call.state, call.wait = 'parked', 'turn'
  turn.meta.again = turn.meta.again or {}
  table.insert(turn.meta.again, call.index)
  turn.hungry = true
end
