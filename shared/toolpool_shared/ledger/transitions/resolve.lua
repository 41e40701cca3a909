-- A person says whether an effect with an unknown outcome happened.
-- uses: calls
-- request: id, token, by, happened, body
-- reply: {} or {error: "not_found", "decided" or "running", by, state, after}
local call = load_call(request.id)
if not call then return commit({ error = 'not_found' }) end
if call.resolution == request.token then return commit({}) end
if call.state == 'done' or not (call.answer == 'outcome_unknown' or call.reconciling) then
  return commit({ error = 'decided', by = call.resolution and call.by, state = call.state })
end
if not request.happened then
  if tool_runs(call) then return commit({ error = 'running' }) end
  if (call.safe_at or 0) > now then return commit({ error = 'running', after = call.safe_at - now }) end
end

withdraw(call)
call.resolution, call.by, call.doubts = request.token, request.by, nil
record(call, request.happened and 'resolved_happened' or 'resolved_not_happened', request.by)
if request.happened then
  conclude(call, { status = 'ok', why = 'resolved' }, ARGV[request.body])
else
  conclude(call, { status = 'error', why = 'not_happened' })
end
return commit({})
