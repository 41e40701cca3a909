-- Takes workers' reports on attempts: stores results, frees slots, wakes waiters and counts turns down.
-- request: reports: [`Report` of exchange.py]
local function not_happened(call)
  if call.later and waits.revive(call) then -- A callback has come meanwhile, and knows better.
    call.reconciling = nil
    return
  end
  call.doubts, call.reconciling, call.reconciles, call.interrupted = nil, nil, nil, nil
  calls.record(call, 'reconciled', 'not happened')
  if call.later then waits.forget(call) end
  if attempts.may_try_again(call) then return attempts.try_again(call, 0) end
  endings.conclude(call, { status = 'error', why = 'not_happened' })
end

local function retry(call, op)
  local after = op.after or timers.backoff(call, call.attempts)
  calls.record(call, 'retry')
  if op.pause and now + after > pauses.ends(call.tool) then pauses.set(call.tool, { till = now + after }) end
  if attempts.may_try_again(call) then return attempts.try_again(call, after) end
  local late = calls.too_late(call)
  if not late then breakers.learn(call, true) end
  endings.conclude(call, late and { status = late } or { status = 'error', why = 'retries', after = op.after })
end

-- The report of the call's current attempt, which has stopped unless it has overrun.
local function finish(call, op, attempt, body)
  local outcome = op.outcome
  if op.detail then calls.store(call, 'x', ARGV[op.detail]) end
  if op.instance then hosts.note_seen(call, op.instance) end
  if op.traced then call.traced_here = true end
  if outcome == 'unstarted' then return attempts.never_started(call) end
  if outcome == 'overrun' then strays.make(call) end
  if call.held then gates.release(call, attempt) end
  call.state = 'parked'
  local final = outcome == 'rejected' or outcome == 'failed' or outcome == 'lost' and not attempts.may_try_again(call)
  if final and call.circuits and not call.reconciling then breakers.learn(call, true, 'loop') end
  local waited = call.later and 'waited'
  if waited and (outcome == 'rejected' or outcome == 'failed') then
    waits.forget(call) -- `finish` knows how it ended.
    call.doubts = nil
  end
  if outcome == 'ok' then
    if (call.breaker or call.circuits) and not call.reconciling then breakers.learn(call, false) end
    local verdict = { status = 'ok' }
    if call.owner and call.reconciling then verdict.why = 'reconciled' end
    if call.owner and call.view then verdict.view = call.view end
    return endings.conclude(call, verdict, body)
  elseif outcome == 'later' then
    if call.breaker or call.circuits then breakers.learn(call, false, 'service') end
    waits.begin(call, op)
  elseif outcome == 'not_happened' then
    not_happened(call)
  elseif outcome == 'rejected' then
    if call.charged and not (call.owner or op.ran) then budgets.give_back(call) end
    endings.conclude(call, { status = 'error', why = waited }, body)
  elseif outcome == 'failed' then
    endings.conclude(call, { status = 'error', why = 'failed', view = call.view }, body)
  elseif outcome == 'retry' then
    retry(call, op)
  elseif outcome == 'lost' then
    attempts.interrupt(call, 'lost', { status = 'error', why = 'lost' })
  else
    if not call.reconciling then breakers.learn(call, true) end
    if outcome == 'raised' then
      attempts.interrupt(call, 'raised', { status = 'error' }, body)
    else
      attempts.interrupt(call, 'timeout', { status = 'timeout', why = 'attempt' })
    end
  end
  call.token = nil
end

-- An attempt that was given up on has returned after all. It never overrules a newer attempt or a decision.
local function late_return(call, op, body)
  if call.state == 'done' or (call.state == 'running' and not call.reconciling) then
    if call.token ~= op.token and (call.owner or call.effect) then
      calls.record(call, 'late_result', 'ignored')
      work.notice('late_result_ignored', call)
    end
    return
  end
  endings.withdraw(call)
  calls.record(call, 'late_result')
  if op.outcome == 'later' then
    call.reconciling = nil
    if call.rested then call.rested, call.turn.meta.resting = nil, call.turn.meta.resting - 1 end
    return waits.begin(call, op)
  end
  call.token = op.token
  endings.conclude(call, { status = 'ok', view = call.view }, body)
end

local function progress(call, op)
  local seen = call.progress or { 0, '', 0 }
  if seen[2] ~= op.token or seen[3] < op.number then
    call.progress = { seen[1] + 1, op.token, op.number }
    turns.emit(call.turn, '["progress",' .. call.index .. ',' .. ARGV[op.body] .. ']')
  end
end

local stopped = {}

local function take(attempt, call, op)
  local body = op.body and ARGV[op.body]
  local current = call and call.state == 'running' and call.token == op.token
  -- A result for which Redis has no room is answered like one that is too large.
  local stand_in = op.outcome == 'ok' and #body > 1024 and call and call.state ~= 'done' and memory.stand_in(call, body)
  if stand_in then body, op.outcome, op.ran = stand_in, call.effect and 'ok' or 'rejected', true end
  if op.outcome == 'progress' then
    if current then progress(call, op) end
  elseif op.outcome == 'started' then
    if current then gates.release(call, attempt, true) end
  elseif op.outcome == 'overrun' then
    if current then finish(call, op, attempt) elseif call then breakers.overrun(call, attempt) end
  else
    stopped[#stopped + 1] = attempt
    if op.passes_to then strays.pass_slots(attempt, op.passes_to) end
    if current then return finish(call, op, attempt, body) end
    strays.stop(attempt, call)
    local waits_late = call and op.outcome == 'later' and call.owner and not (call.later or op.turns)
    local opens = waits_late and (call.turn.meta.secrets or not call.turn.meta.had_secrets)
    if call and (op.outcome == 'ok' or opens) then late_return(call, op, body) end
  end
end

local found = calls.load_for(request.reports)
for _, op in ipairs(request.reports) do
  local call = found[op.id]
  local _, failed = work.isolated(take, op.id .. ' ' .. op.token, call, op)
  if failed and call then work.isolated(endings.set_aside, call) end
end
in_bulk('ZREM', LEASES, stopped)
return commit.run(true)
