-- Decides whether calls may start.
-- request: worker, lease, calls: [`Ask` of exchange.py], and the `Rules` for them
-- reply: per call a `Grant`, or false: it is parked, answered or not ours.
--   Or false for all, if the catalogue has changed since the worker drew up the rules
if request.revision ~= catalogue.revision() then return commit.run(false) end

local found, leases, replies, kept, dropped = calls.load_for(request.calls), {}, {}, {}, {}
for i, op in ipairs(request.calls) do leases[i] = op.id .. ' ' .. op.token end
-- The lease is the fence: a worker that was frozen for too long finds it gone.
local leased = redis_call('ZMSCORE', LEASES, unpack(leases))
for i, op in ipairs(request.calls) do
  local call, grant = found[op.id], false
  if leased[i] and call and call.state == 'running' and call.token == op.token then
    if call.owner and not call.reconciling then call.started = now end
    grant = admission.grant(call)
  elseif leased[i] and (not call or call.strays or call.reconciles) and strays.load(leases[i]) then
    -- The request has come twice, and the call was taken away meanwhile. Only the worker knows whether it heard the
    -- first reply and has begun, so the attempt keeps its slots until it reports.
    grant = { withdrawn = true }
  elseif leased[i] and call and call.state == 'queued' then
    grant = admission.consider(call, op, op.token)
  end
  if grant then kept[#kept + 1], kept[#kept + 2] = now + request.lease, leases[i] end
  if not grant then dropped[#dropped + 1] = leases[i] end
  replies[i] = grant
end
in_bulk('ZADD', LEASES, kept)
in_bulk('ZREM', LEASES, dropped)
return commit.run(replies)
