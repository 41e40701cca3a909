-- Giving a call its result, and taking it out of wherever it waits.
local STRAYS = P .. 'strays'
local keys_to_drain = {}

local function attempt_of(call) return call.id .. ' ' .. call.token end

local function load_stray(attempt)
  local stored = redis_call('HGET', STRAYS, attempt)
  return stored and decode(stored) or nil
end

-- A stray is an attempt that its call has left behind but that still runs. It keeps its lease and its slots.
-- `call.strays` counts those that run the tool: a `retry_safe` call can have several.
local function make_stray(call)
  local attempt = attempt_of(call)
  redis_call('HSET', STRAYS, attempt, encode({ held = call.held, reconciling = call.reconciling }))
  notify(string.match(call.token, '^[^.]*'), attempt)
  if not call.reconciling then call.strays = (call.strays or 0) + 1 end
  call.held, call.token = nil, nil
end

local function tool_runs(call) return call.strays or (call.state == 'running' and not call.reconciling) end

-- `max_parallel` is a cap like any other: a call keeps its place until its tool has stopped.
local function leave_window(call)
  if not call.in_window then return end
  if tool_runs(call) then
    call.in_window = 'leaving'
  else
    local turn = call.turn
    call.in_window, turn.meta.busy, turn.hungry = nil, turn.meta.busy - 1, true
  end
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
  leave_window(call)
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
  call.contract, call.effect, call.said = nil
end

local function park(call, wait, till)
  call.state, call.wait = 'parked', wait
  record(call, 'parked', wait)
  if till then arm_call(call, till) end
end

-- Queues a call that waited for a person or a key. If it left its turn's window meanwhile, it goes back through it.
local function resume(call)
  local turn = call.turn
  record(call, 'queued')
  if call.in_window then call.in_window = true end
  if call.in_window or not turn.meta.width then return send(call) end
  call.state, call.wait = 'parked', 'turn'
  turn.meta.again = turn.meta.again or {}
  table.insert(turn.meta.again, call.index)
  turn.hungry = true
end
