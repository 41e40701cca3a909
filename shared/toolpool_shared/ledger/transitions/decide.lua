-- A person approves or denies a call. Deciding on a duplicate decides on the call that it waits for.
-- uses: calls
-- request: id, token, by, approve, reason
-- reply: {} or {error: "not_found" or "decided", by, state}
local call = load_call(request.id)
if not call then return commit({ error = 'not_found' }) end
if call.decision == request.token then return commit({}) end
local asked, key = call, awaited_key(call)
call = key and load_call(key.owner) or call
if call.state ~= 'awaiting_approval' then return commit({ error = 'decided', by = call.by, state = call.state }) end

asked.decision, asked.by, call.by = request.token, request.by, request.by
withdraw(call)
if request.approve then
  call.approved = true
  record(call, 'approved', request.by)
  resume(call)
else
  record(call, 'denied', request.by)
  conclude(call, { status = 'denied', why = 'person', reason = request.reason })
end
return commit({})
