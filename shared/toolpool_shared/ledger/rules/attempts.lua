-- What follows when an attempt ends without an answer of its own.
local MAX_RESENDS = 10

local function may_try_again(call)
  return call.attempts <= call.retries and not too_late(call) and call.answer ~= 'outcome_unknown'
end

local function try_again(call, after)
  park(call, 'retry', now + (after or backoff(call, call.attempts)))
end

-- The attempt was cut short, or raised: for an effect, nobody knows what it did.
local function interrupt(call, why, verdict, body)
  record(call, 'interrupted', why)
  if call.reconciling then return give_up(call) end
  if call.owner then
    call.doubts, call.interrupted = (call.doubts or 0) + 1, why
    call.said = body and #body < 2000 and body or nil
    if call.effect.retry_safe and may_try_again(call) then return try_again(call) end
    return give_up(call)
  end
  if why == 'lost' and may_try_again(call) then return try_again(call) end
  conclude(call, verdict, body)
end

-- Its worker may only be frozen: the tool can start a lease after admission, and then run for its timeout.
local function note_lost_effect(call)
  if call.owner and call.started then call.safe_at = call.started + call.effect.timeout + call.lease end
end

local function end_stray(attempt, stray, call)
  redis_call('HDEL', STRAYS, attempt)
  release(stray, attempt)
  if not call or stray.reconciling then return end
  call.strays = (call.strays or 0) > 1 and call.strays - 1 or nil
  if call.strays then return end
  if call.in_window == 'leaving' then leave_window(call) end
  if call.wait == 'reconcile' then arm_call(call, math.max(now, call.safe_at or 0)) end
end

local function resend(call)
  call.resends = (call.resends or 0) + 1
  notice('call_resent', call)
  if call.resends > MAX_RESENDS then
    withdraw(call)
    call.reconciles = MAX_RECONCILES
    return conclude(call, { status = 'error', why = 'undeliverable' })
  end
  record(call, 'resent')
  send(call)
end

local function lose_lease(attempt)
  redis_call('ZREM', LEASES, attempt)
  local id, token = string.match(attempt, '^(%S+) (%S+)$')
  local call, stray = load_call(id), load_stray(attempt)
  if stray then
    if call then note_lost_effect(call) end
    end_stray(attempt, stray, call)
  elseif call and call.state == 'running' and call.token == token then
    notice('worker_lost', call)
    release(call, attempt)
    note_lost_effect(call)
    call.state, call.token = 'parked', nil
    interrupt(call, 'lost', { status = 'error', why = 'lost' })
  elseif call and call.state == 'queued' and not redis_call('ZSCORE', P .. 'sent:' .. call.route, id) then
    resend(call)
  end
end

-- The call or its turn was cancelled, or the turn has reached its deadline.
local function abandon(call, status)
  if call.state == 'done' or call.state == 'unknown' then return end
  if call.refusal then return close(call, { status = call.refusal, why = 'refused' }) end
  if status == 'cancelled' then call.cancelled = true end
  if call.reconciling then return tell_unknown(call) end
  if call.state == 'running' and call.owner then
    if status == 'timeout' then return tell_unknown(call, true) end
    withdraw(call)
    return interrupt(call, 'cancelled')
  end
  local key = awaited_key(call)
  local owner = key and load_call(key.owner)
  local why = call.state == 'running' and 'stopped' or call.state == 'awaiting_approval' and 'unapproved' or nil
  withdraw(call)
  if key and key.state == 'done' then
    replay(call, call.effect.key, key)
  elseif owner and (owner.state == 'running' or owner.doubts) then
    share_doubt(call, call.effect.key, key)
  else
    conclude(call, { status = status, why = why })
  end
end
