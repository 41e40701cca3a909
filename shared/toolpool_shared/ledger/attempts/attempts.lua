-- What follows when an attempt ends without an answer of its own.
local attempts = { MAX_RESENDS = 10 }

function attempts.may_try_again(call)
  if call.later then return calls.has_tries_left(call, call.later.tries) and not call.cancelled end
  return calls.has_tries_left(call, call.attempts) and not calls.too_late(call) and call.answer ~= 'outcome_unknown'
end

function attempts.try_again(call, after)
  calls.park(call, 'retry', now + (after or timers.backoff(call, call.later and call.later.tries or call.attempts)))
end

-- The attempt was cut short, or raised: for an effect, nobody knows what it did.
function attempts.interrupt(call, why, verdict, body)
  calls.record(call, 'interrupted', why)
  if call.reconciling then return doubts.give_up(call) end
  if call.later and why == 'lost' and call.later.tries < waits.MAX_LOST then return attempts.try_again(call) end
  if call.owner then
    call.doubts, call.interrupted = (call.doubts or 0) + 1, why
    call.said = body and #body < 2000 and body or nil
    if call.terms.retry_safe and attempts.may_try_again(call) then return attempts.try_again(call) end
    if call.terms.replays and call.cancelled then return endings.conclude(call, { status = 'cancelled' }) end
    return doubts.give_up(call)
  end
  if why == 'lost' and attempts.may_try_again(call) then return attempts.try_again(call) end
  endings.conclude(call, verdict, body)
end

-- The worker gives the call back, having not begun. From now on it asks for that call by itself.
function attempts.never_started(call)
  gates.release(call)
  call.state, call.token, call.returned = 'parked', nil, true
  local was_tool = not (call.reconciling or call.later)
  if was_tool then call.attempts = call.attempts > 1 and call.attempts - 1 or nil end
  if call.reconciling then call.reconciles = (call.reconciles or 1) - 1 end
  if call.later and not call.reconciling then call.later.tries = call.later.tries - 1 end
  if call.answer == 'outcome_unknown' and was_tool then
    return endings.conclude(call, { status = 'error', why = 'not_happened' })
  end
  calls.record(call, 'queued', 'never started')
  queues.send(call)
end

-- Its worker may only be frozen: the tool can start a lease after admission, and then run for its timeout.
function attempts.note_lost_effect(call)
  if call.owner and call.started then call.safe_at = call.started + call.terms.timeout + call.lease end
end

function attempts.resend(call)
  call.resends = (call.resends or 0) + 1
  work.notice('call_resent', call)
  if call.resends > attempts.MAX_RESENDS then
    endings.withdraw(call)
    call.reconciles = doubts.MAX_RECONCILES
    return endings.conclude(call, { status = 'error', why = 'undeliverable' })
  end
  calls.record(call, 'resent')
  queues.send(call)
end

-- `unheard`: its worker says that it never got the call.
function attempts.lose_lease(attempt, unheard)
  redis_call('ZREM', LEASES, attempt)
  local id, token = match(attempt, '^(%S+) (%S+)$')
  local call = calls.load(id)
  if strays.load(attempt) then
    if call then attempts.note_lost_effect(call) end
    strays.stop(attempt, call)
  elseif call and call.state == 'running' and call.token == token and unheard then
    attempts.never_started(call)
  elseif call and call.state == 'running' and call.token == token then
    work.notice('worker_lost', call)
    gates.release(call, attempt)
    attempts.note_lost_effect(call)
    call.state, call.token = 'parked', nil
    attempts.interrupt(call, 'lost', { status = 'error', why = 'lost' })
  elseif call and call.state == 'queued' and not redis_call('ZSCORE', P .. 'sent:' .. call.route, id) then
    attempts.resend(call)
  end
end

-- The call or its turn was cancelled, or the turn has reached its deadline.
function attempts.abandon(call, status)
  if call.state == 'done' or call.state == 'unknown' then return end
  if call.refusal then return endings.conclude(call, { status = call.refusal, why = 'refused' }) end
  if status == 'cancelled' then call.cancelled = true end
  if call.reconciling then return doubts.tell(call) end
  if status == 'timeout' and (call.later or call.patient or call.wait == 'key') and waits.outlasts(call) then return end
  if call.children then call.children = status end
  if call.later and call.owner then call.interrupted = status end
  if status == 'cancelled' and call.later and call.later.every then return waits.call_off(call) end
  if call.state == 'running' and call.owner then
    if status == 'timeout' then return doubts.tell(call) end
    endings.withdraw(call)
    return attempts.interrupt(call, 'cancelled')
  end
  local why = call.state == 'running' and 'stopped' or call.state == 'awaiting_approval' and 'unapproved' or nil
  endings.withdraw(call)
  endings.conclude(call, { status = status, why = why })
end

return attempts
