-- Decides whether calls may start: key, approval, breaker, rates and caps, in one step.
-- uses: calls
-- request: worker, lease, policies, sizes, names, calls: [{id, token, policy, effect, gates, waits, approval,
--   refusal, body, leave_to, contract}]
-- reply: per call {run or reconcile: attempt number, key, waited}, or false: it is parked, answered or not ours
local function ask_person(call, policy)
  call.state = 'awaiting_approval'
  record(call, 'awaiting_approval')
  redis_call('ZADD', P .. 'calls:awaiting_approval', 0, call.id)
  arm_call(call, now + policy.approval_timeout)
  emit(call.turn, '["approval",' .. call.index .. ']')
  answer_pending(call)
end

-- A lower bound on the wait at a gate: until it has room, then a window for each windowful ahead in the line.
local function least_wait(gate, line)
  local wait, ahead = math.max((blocked(gate) or 0) - now, 1), redis_call('ZCARD', P .. 'line:' .. line)
  for _, size in ipairs(kind_of(gate) == 'r' and sizes_of(gate) or {}) do
    wait = math.max(wait, math.floor(ahead / size[1]) * size[2])
    if held_at(gate) >= size[1] then wait = math.max(wait, size[2]) end
  end
  return wait
end

local function wait_at(call, op, gates, gate)
  local line, soonest = line_for(call, gates), nil
  call.since, call.waits, call.contract = call.since or now, op.waits, op.contract
  for other, most in pairs(op.waits or {}) do
    local wait = (other == gate or blocked(other)) and least_wait(other, line)
    if wait and now + wait > call.since + most then
      return conclude(call, { status = 'unavailable', why = 'max_wait', after = kind_of(other) == 'r' and wait or nil })
    end
    soonest = math.min(soonest or most, most)
  end
  join_line(call, line, gate)
  record(call, 'parked', kind_of(gate) == 'p' and 'pause' or request.names[limit_of(gate)])
  if soonest then arm_call(call, math.max(call.since + soonest, now + 1)) end
end

local function admit(call, op, policy)
  local woken = call.woken
  call.woken, call.resends, call.lease = nil, nil, request.lease
  disarm_call(call)
  -- What was set aside for it is judged afresh: the limit may have shrunk since.
  release(call)
  call.state = 'parked'
  if op.leave_to and redis_call('HGET', P .. 'served', op.leave_to) == 'true' and not too_late(call) then
    call.wait = 'retry'
    return arm_call(call, now + 50)
  end
  if call.reconciling then return start(call, op.token) end
  if too_late(call) then return conclude(call, { status = too_late(call) }) end
  if op.refusal then
    if op.detail then store(call.turn, 'x' .. call.index, ARGV[op.detail]) end
    return conclude(call, { status = op.refusal }, ARGV[op.body])
  end
  call.retries, call.breaker = policy.retries, policy.breaker
  if op.effect and not call.owner then
    call.effect = op.effect
    for name, value in pairs(policy.effect) do call.effect[name] = value end
    if not claim_key(call, op.token) then return end
  end
  if op.approval and not call.approved then return ask_person(call, policy) end
  local after = call.breaker and breaker_refuses(call)
  if after then return conclude(call, { status = 'unavailable', why = 'breaker', after = after }) end
  local gates = op.gates
  if paused_until(call.tool) > 0 then gates = { 'p' .. call.tool, unpack(gates or {}) } end
  if gates then
    local gate = refusing_gate(gates, woken and 0 or math.huge)
    if gate then return wait_at(call, op, gates, gate) end
    hold(call, gates)
  end
  local granted = start(call, op.token)
  if call.breaker then breaker_starts(call, attempt_of(call)) end
  return granted
end

load_calls(request.calls)
local attempts, replies, kept, dropped = {}, {}, {}, {}
for i, op in ipairs(request.calls) do attempts[i] = op.id .. ' ' .. op.token end
-- The lease is the fence: a worker that was frozen for too long finds it gone.
local leased = redis_call('ZMSCORE', LEASES, unpack(attempts))
for i, op in ipairs(request.calls) do
  local call, granted = op.call, nil
  if leased[i] and call and call.state == 'running' and call.token == op.token then
    if not call.reconciling then call.started = now end
    granted = grant(call)
  elseif leased[i] and call and call.state == 'queued' and not (call.strays and load_stray(attempts[i])) then
    granted = admit(call, op, request.policies[op.policy])
  elseif leased[i] then
    -- The first reply was lost, and the call was taken away since: this attempt never starts.
    local stray = load_stray(attempts[i])
    if stray then end_stray(attempts[i], stray, call) end
  end
  if type(granted) == 'table' then
    -- The lease that `fetch` gave a moment ago is as good as new.
    if leased[i] - now < request.lease * 0.98 then
      kept[#kept + 1] = now + request.lease
      kept[#kept + 1] = attempts[i]
    end
  else
    granted, dropped[#dropped + 1] = false, attempts[i]
  end
  replies[i] = granted
end
if kept[1] then redis_call('ZADD', LEASES, unpack(kept)) end
if dropped[1] then redis_call('ZREM', LEASES, unpack(dropped)) end
return commit(replies)
