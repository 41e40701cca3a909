-- Taking a call out of wherever it waits, and ending it.
local endings = {}

function endings.withdraw(call)
  if call.timer then timers.disarm_call(call) end
  if call.state == 'queued' then
    redis_call('ZREM', P .. 'sent:' .. call.route, call.id)
    gates.release(call)
  elseif call.state == 'running' then
    strays.make(call)
  elseif call.state == 'awaiting_approval' or call.state == 'waiting' then
    redis_call('ZREM', P .. 'calls:' .. call.state, call.id)
  elseif call.line then
    lines.leave(call)
  elseif call.awaits then
    redis_call('ZREM', P .. 'twins:' .. call.awaits, call.id)
  end
  call.state, call.wait, call.woken, call.awaits = 'parked', nil, nil, nil
end

-- Every ending comes through here, so none can free a key that is in doubt, or deny an effect that has happened.
function endings.conclude(call, verdict, body)
  if call.answer == 'cancelled' then verdict, body = { status = 'cancelled' }, nil end -- Its last poll is over.
  local status, terms = verdict.status, call.terms
  if call.owner then
    -- A program's calls are cancelled with it. If no effect among them has started, it ends as a read would.
    local idle = terms.replays and call.cancelled and (call.acted or 0) == 0
    -- One that still has its token is ended by its own run, which has gone over all that the interrupted ones did.
    if idle or (terms.replays and call.token) then
      call.doubts = nil
    elseif call.later and status ~= 'ok' and verdict.why ~= 'not_happened' then
      call.doubts, call.interrupted = call.doubts or 1, call.interrupted or 'waited'
    end
    -- An effect that `failed` ran to its end, and may have done some of its work.
    if status == 'ok' or (verdict.why == 'failed' and not call.doubts) then
      answers.close(call, verdict, body)
      return keys.settle(call, status == 'ok' and keys.DONE or keys.FAILED, terms)
    end
    if call.doubts then return doubts.give_up(call, verdict.why == 'unserved') end
    -- It started, and said that nothing happened; `timeout` and `cancelled` are never said of such an effect.
    if call.attempts and not idle and (status == 'timeout' or status == 'cancelled') then
      verdict = { status = 'error', why = 'not_happened' }
    end
    if call.charged then budgets.give_back(call) end
    if call.counted then families.count_effect(call, -1) end
    keys.free(call)
  end
  if call.charged and (not call.attempts or verdict.why == 'retries') then budgets.give_back(call) end
  local unstarted = call.effect and not call.attempts and status ~= 'ok' and status ~= 'denied'
  if not (unstarted and twins.answer_unstarted(call, verdict)) then answers.close(call, verdict, body) end
end

-- Ends a call whose record or report cannot be read. An effect's key stays as it is, so that it is not repeated.
function endings.set_aside(call)
  work.notice('call_set_aside', call)
  if call.damaged then
    call.damaged = nil
    call.answer = match(calls.field(call, 'l') or calls.field(call, 'r') or '', '"status":"([%l_]+)"')
    timers.arm('t' .. call.id, now) -- It may have been an effect, for which twins wait.
    if not call.answer or call.answer == 'pending' or call.answer == 'outcome_unknown' then call.state = nil end
  end
  if call.state == 'done' then return end
  gates.release(call)
  if call.owner then
    call.doubts = (call.doubts or 0) + 1
    return doubts.give_up(call, true)
  end
  answers.close(call, { status = 'error', why = 'unreadable' })
end

-- The call's timer has fallen due.
function endings.run_out(call)
  call.timer = nil
  if call.state == 'awaiting_approval' then
    endings.withdraw(call)
    endings.conclude(call, { status = 'denied', why = 'approval_expired' })
  elseif call.state == 'waiting' then
    if waits.poll(call) then return end
    endings.withdraw(call)
    endings.conclude(call, { status = 'timeout', why = 'waited' })
  elseif call.state == 'queued' then
    call.woken = nil
    gates.release(call)
  elseif call.line and lines.has_waited_too_long(call) then
    endings.withdraw(call)
    endings.conclude(call, { status = 'unavailable', why = 'max_wait' })
  elseif call.wait == 'retry' or call.wait == 'reconcile' then
    if call.attempts then calls.record(call, 'queued') end
    queues.send(call)
  end
end

return endings
