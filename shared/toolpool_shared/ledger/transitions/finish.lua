-- Takes workers' reports on attempts: stores results, frees slots, wakes waiters and counts turns down.
-- uses: calls
-- request: worker, lease, reports: [{id, token, outcome, body, detail, after, pause, traced, number, contract, heir}]
-- reply: by each `heir` token that was taken up, [call id, grant, spec, head, secrets]
local MAX_PROGRESS_EVENTS = 1000

local function not_happened(call)
  call.doubts, call.reconciling, call.reconciles, call.interrupted = nil
  record(call, 'reconciled', 'not happened')
  if may_try_again(call) then return try_again(call, 0) end
  conclude(call, { status = 'error', why = 'not_happened' })
end

local function retry(call, op, attempt)
  local after = op.after or backoff(call, call.attempts)
  record(call, 'retry')
  if op.pause then pause(call.tool, now + after) end
  if may_try_again(call) then return try_again(call, after) end
  local late = too_late(call)
  if not late then breaker_learns(call, attempt, true) end
  conclude(call, late and { status = late } or { status = 'error', why = 'retries', after = op.after })
end

-- The report of the call's current attempt, which has stopped unless it has overrun.
local function finish(call, op, attempt)
  local outcome, body = op.outcome, op.body and ARGV[op.body]
  if op.detail then store(call.turn, 'x' .. call.index, ARGV[op.detail]) end
  if outcome == 'overrun' then make_stray(call) else release(call, outcome ~= 'unstarted' and attempt or nil) end
  call.state, call.traced_here = 'parked', op.traced
  if outcome == 'ok' then
    if not call.reconciling then breaker_learns(call, attempt, false) end
    return conclude(call, { status = 'ok', why = call.reconciling and 'reconciled' or nil }, body)
  end
  if outcome == 'not_happened' then
    not_happened(call)
  elseif outcome == 'rejected' then
    conclude(call, { status = 'error' }, body)
  elseif outcome == 'retry' then
    retry(call, op, attempt)
  elseif outcome == 'unstarted' then
    if not call.reconciling then call.attempts = call.attempts > 1 and call.attempts - 1 or nil end
    if call.answer == 'outcome_unknown' and not call.reconciling then
      conclude(call, { status = 'error', why = 'not_happened' })
    else
      record(call, 'queued', 'never started')
      send(call)
    end
  elseif outcome == 'lost' then
    interrupt(call, 'lost', { status = 'error', why = 'lost' })
  else
    if not call.reconciling then breaker_learns(call, attempt, true) end
    if outcome == 'raised' then
      interrupt(call, 'raised', { status = 'error' }, body)
    else
      interrupt(call, 'timeout', { status = 'timeout', why = 'attempt' })
    end
  end
  call.token = nil
end

-- An attempt that was given up on has returned after all. It never overrules a newer attempt or a decision.
local function late_return(call, op)
  if call.state == 'done' or (call.state == 'running' and not call.reconciling) then
    if call.token ~= op.token and call.owner then
      record(call, 'late_result', 'ignored')
      notice('late_result_ignored', call)
    end
    return
  end
  withdraw(call)
  record(call, 'late_result')
  call.token = op.token
  conclude(call, { status = 'ok' }, ARGV[op.body])
end

local function progress(call, op)
  local seen = call.progress or { 0, '', 0 }
  if seen[1] < MAX_PROGRESS_EVENTS and (seen[2] ~= op.token or seen[3] < op.number) then
    call.progress = { seen[1] + 1, op.token, op.number }
    emit(call.turn, '["progress",' .. call.index .. ',' .. ARGV[op.body] .. ']')
  end
end

-- The first reply was lost. If the heir has been taken away since, it never starts.
local function repeat_hand_over(heir, token)
  if not heir then return end
  if heir.state == 'running' and heir.token == token then return hand_over(heir, token, grant(heir)) end
  local attempt = heir.id .. ' ' .. token
  local stray = load_stray(attempt)
  if stray then
    end_stray(attempt, stray, heir)
    redis_call('ZREM', LEASES, attempt)
  end
end

load_calls(request.reports)
local stopped = {}
for _, op in ipairs(request.reports) do
  local call, attempt = op.call, op.id .. ' ' .. op.token
  local current = call and call.state == 'running' and call.token == op.token
  if op.outcome == 'progress' then
    if current then progress(call, op) end
  elseif op.outcome == 'started' then
    if current then release(call, attempt, 'r') end
  elseif op.outcome == 'overrun' then
    if current then finish(call, op, attempt) end
  else
    stopped[#stopped + 1] = attempt
    if current then
      finish(call, op, attempt)
      -- Only the catalogue knows limits' sizes here, so it has to know this worker.
      if op.heir and redis_call('HGET', P .. 'served', op.contract) == 'true' then append(offers, op.contract, op) end
    else
      if op.heir and call and call.heir then repeat_hand_over(load_call(call.heir), op.heir) end
      local stray = load_stray(attempt)
      if stray then end_stray(attempt, stray, call) end
      if call and op.outcome == 'ok' then late_return(call, op) end
    end
  end
end
if stopped[1] then redis_call('ZREM', LEASES, unpack(stopped)) end
return commit(heirs)
