-- Whether a call may start: key, approval, breaker, pause, rates and caps, in one step. Every start comes through here.
local admission = { BEAR_FOR = 30000 }

-- A `Grant` of exchange.py.
function admission.grant(call)
  local grant = { waited = digits[now - call.turn.meta.at], [call.reconciling and 'reconcile' or 'run'] = call.attempts }
  if call.approved then grant.approved_by = call.by end
  if call.owner then grant.key = keys.for_provider(call) end
  if call.in_session and not call.reconciling then grant.session = hosts.grant(call) end
  if call.later and not call.reconciling then waits.grant(call, grant) end
  return grant
end

function admission.start(call, token)
  call.state, call.token = 'running', token
  if call.since or call.behind or call.followed then call.since, call.behind, call.followed = nil, nil, nil end
  if call.reconciling then
    call.reconciles = (call.reconciles or 0) + 1
  else
    if call.later then waits.start(call) else call.attempts = (call.attempts or 0) + 1 end
    if call.owner then call.started = now end
    if call.owner and call.turn.meta.parent and not call.counted then families.count_effect(call, 1) end
  end
  calls.record(call, call.reconciling and 'reconciling' or 'started', request.worker)
  return admission.grant(call)
end

-- Returns whether the call has taken its slots. If not, it is parked or answered.
function admission.pass_gates(call, ask, woken)
  local needed = ask.gates
  if pauses.ends(call.tool) > 0 then needed = { 'p' .. call.tool, unpack(needed or {}) } end
  if not needed then return true end
  call.lease = request.lease
  local gate = lines.refusing_gate(call, needed, not woken and math.huge)
  if not gate then gates.hold(call, needed) end
  local verdict = gate and call.turn.meta.parent and families.starves(call, needed)
  verdict = verdict or gate and lines.join(call, needed, gate, ask.waits)
  if verdict then endings.conclude(call, verdict) end
  return not gate
end

-- Policy is read at each admission, so that a deploy reaches a call that has long had its key.
function admission.adopt(call, ask, terms, late)
  if call.retries or terms.retries ~= calls.RETRIES then call.retries = terms.retries end
  if call.breaker or terms.breaker then call.breaker = terms.breaker end
  if call.circuits or ask.circuits then call.circuits = ask.circuits end
  if call.costs or ask.costs then call.costs = ask.costs end
  if ask.noted then call.noted = ask.noted end
  if not terms.effect then return end
  if ask.effect and call.effect and not (call.owner or call.edits) then keys.widen(call.effect, ask.effect) end
  call.effect, call.terms, call.lease = call.effect or ask.effect, terms.effect, request.lease
  if call.view or ask.view then call.view = ask.view end
  call.screened = not (ask.refusal or (late and ask.leave_to)) or nil
end

-- A program that has begun does not end for a passing fault, its own or its calls'.
local function bears(call)
  if not (call.turn.meta.kept or (call.doubts and call.terms.replays)) then return false end
  call.bears = call.bears or now + admission.BEAR_FOR
  return now < call.bears
end

-- A call that has waited has been through all the checks. Only a tool that runs again is held to roles and limits.
local function go_on(call, ask, token, woken)
  if ask.refusal == 'unavailable' and calls.is_owed(call) then return calls.park(call, 'retry', now + 1000) end
  if ask.refusal == 'unavailable' or (ask.refusal and call.later.turns) then
    return endings.conclude(call, { status = ask.refusal }, ARGV[ask.body])
  end
  if not call.later.turns or admission.pass_gates(call, ask, woken) then return admission.start(call, token) end
end

-- Returns whether a breaker has parked or answered the call.
local function is_broken(call, only_loops)
  local verdict = breakers.refuse(call, only_loops)
  if verdict and calls.is_owed(call) then
    calls.park(call, 'retry', now + verdict.after)
  elseif verdict then
    local last, body
    if verdict.of then last, body = keys.answer_of(verdict.of) end
    endings.conclude(call, verdict, last and last.status == 'error' and body or nil)
  end
  return verdict ~= nil
end

local function is_over_budget(call, ask)
  local verdict = not call.charged and budgets.refuse(call, ask.budgets)
  if verdict then endings.conclude(call, verdict) end
  return verdict
end

-- `ask` and `terms` are an `Ask` and a `Terms` of exchange.py. Returns a `Grant`, or answers or parks the call.
function admission.admit(call, ask, terms, token)
  local woken, late = call.woken, calls.too_late(call)
  call.state = 'parked'
  if woken or call.resends then call.woken, call.resends = nil, nil end
  if call.timer then timers.disarm_call(call) end
  -- What was set aside for it is judged afresh: the limit may have shrunk since.
  if call.held then gates.release(call) end
  if call.charged and not call.attempts then budgets.give_back(call) end
  if ask.leave_to and catalogue.get('served', ask.leave_to) and (call.reconciling or call.later or not late) then
    if call.session then hosts.turn_away(call) end
    call.wait = 'retry'
    return timers.arm_call(call, now + 50)
  end
  admission.adopt(call, ask, terms, late)
  -- That is said by a worker that an operator has yet to cure. It may not even be able to read the arguments.
  if ask.refusal == 'unavailable' and (call.reconciling or (not late and (calls.is_owed(call) or bears(call)))) then
    return calls.park(call, call.reconciling and 'reconcile' or 'retry', now + 1000)
  end
  if call.bears then call.bears = nil end
  if call.reconciling then
    if not call.terms.reconcile then return doubts.give_up(call) end
    return admission.start(call, token)
  end
  if call.later then return go_on(call, ask, token, woken) end
  if late then return endings.conclude(call, { status = late }) end
  if ask.detail then calls.store(call, 'x', ARGV[ask.detail]) end
  if ask.refusal then return endings.conclude(call, { status = ask.refusal }, ARGV[ask.body]) end
  if call.doubts and not call.terms.retry_safe then return doubts.give_up(call) end
  local spent = call.attempts and not calls.has_tries_left(call, call.attempts)
  if spent then return endings.conclude(call, { status = 'error', why = 'retries' }) end
  local too_costly = call.costs and gates.too_costly(call)
  if too_costly then return endings.conclude(call, too_costly) end
  if ask.session and not sessions.enter(call, ask.session) then return end
  if terms.effect and not call.owner then
    local owns, unfiltered = twins.claim(call, ask)
    if unfiltered then call.state = 'queued' end -- It keeps its lease.
    if call.wait == 'key' then waits.share(call) end
    if not owns then return unfiltered end
  end
  -- Nobody is asked about a call that would be refused anyway.
  if ask.approval and not call.approved and call.circuits and is_broken(call, true) then return end
  if ask.approval and not call.approved and ask.budgets and is_over_budget(call, ask) then return end
  if (ask.approval or call.shown) and approvals.ask(call, ask, terms) then return end
  local taken = call.edits and call.owner and not call.attempts and twins.claim_edited(call, ask.effect)
  if taken then return endings.conclude(call, taken) end
  -- An earlier attempt may still return, with what it read before an effect.
  if ask.cache and not (call.attempts or call.retried or cache.claim(call, ask.cache)) then
    if call.wait == 'key' then waits.share(call) end
    return
  end
  if ask.session then
    local placed, verdict = hosts.place(call, token, terms.session)
    if not placed then return verdict and endings.conclude(call, verdict) end
  end
  local breakable = call.breaker or call.circuits
  if breakable and is_broken(call) then return end
  if ask.budgets and is_over_budget(call, ask) then return end
  if not admission.pass_gates(call, ask, woken) then return end
  if ask.budgets and not call.charged then budgets.charge(call, ask.budgets) end
  if breakable then breakers.start(call, call.id .. ' ' .. token) end
  return admission.start(call, token)
end

local function admit(_, call, ask, token) return admission.admit(call, ask, request.terms[ask.terms], token) end

-- As `admit`, for a queued call that is leased under this token. A call that breaks it costs no other its answer.
function admission.consider(call, ask, token)
  local grant, failed = work.isolated(admit, call.id, call, ask, token)
  if failed then work.isolated(endings.set_aside, call) end
  return type(grant) == 'table' and grant
end

-- Whether a worker's standing ask holds for this call. It was made for first attempts under one contract.
function admission.stands(ask, call, spec)
  local untried = not (call.attempts or call.returned or call.shown)
  return untried and find(spec, ask.contracts, 1, true) ~= nil
end

return admission
