-- Starting an attempt. A worker that frees a slot can offer to start the next waiter itself, which saves that call
-- a second trip through the queue. `call.contract` is the contract under which it needs no further check.
local offers, heirs = {}, {}

local function grant(call)
  local waited = now - call.turn.meta.at
  if call.reconciling then return { reconcile = call.attempts, key = call.effect.idempotency_key, waited = waited } end
  return { run = call.attempts, key = call.owner and call.effect.idempotency_key or nil, waited = waited }
end

local function start(call, token)
  call.state, call.token, call.since, call.waits, call.contract = 'running', token, nil, nil, nil
  if call.reconciling then
    call.reconciles = (call.reconciles or 0) + 1
    record(call, 'reconciling', request.worker)
  else
    call.attempts, call.started = (call.attempts or 0) + 1, now
    record(call, 'started', request.worker)
  end
  return grant(call)
end

local function hand_over(call, token, granted)
  local stored = redis_call('HMGET', call.turn.key, 's' .. call.index, 'head', 'secrets')
  redis_call('ZADD', LEASES, now + call.lease, call.id .. ' ' .. token)
  heirs[token] = { call.id, granted, stored[1], stored[2], stored[3] or 'null' }
end

-- Returns whether the call, which holds its slots already, was started on a worker that offered.
local function inherit(call)
  local op = call.contract and not call.large and not too_late(call) and table.remove(offers[call.contract] or {})
  if not op then return false end
  op.call.heir, call.lease = call.id, request.lease
  hand_over(call, op.heir, start(call, op.heir))
  return true
end
