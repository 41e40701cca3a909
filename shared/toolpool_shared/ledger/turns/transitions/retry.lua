-- An operator runs a failed call again. It comes through admission like a new one: key, guards, approval and limits.
-- request: id, token, by, route, secrets (a blob, optional)
-- reply: {} or {error: "not_found", "decided", "running" or "secrets", state}
local FAILED = { error = true, timeout = true, cancelled = true, unavailable = true }
local FORGOTTEN = {
  'attempts', 'resends', 'cancelled', 'owner', 'doubts', 'interrupted', 'safe_at', 'reconciling', 'reconciles',
  'screened', 'approved', 'approver_roles', 'by', 'shown', 'owed', 'flight', 'signed', 'needs',
}

local function failed(call)
  if call.state ~= 'done' or call.refusal then return false end
  if call.answer ~= 'denied' then return FAILED[call.answer] end
  return answers.parse(calls.field(call, 'l') or calls.field(call, 'r')).why == 'approval_expired'
end

local call = calls.load(request.id)
if not call then return commit.run({ error = 'not_found' }) end
if redis_call('EXISTS', P .. 'note:' .. request.token) == 1 then return commit.run({}) end
local turn, meta = call.turn, call.turn.meta
if meta.job then return commit.run({ error = 'decided', state = 'job' }) end
if call.erased then return commit.run({ error = 'decided', state = 'erased' }) end
if not failed(call) then
  return commit.run({ error = 'decided', state = call.refusal or call.state == 'done' and call.answer or call.state })
end
if call.strays or (meta.closing and meta.cursor < meta.size) then return commit.run({ error = 'running' }) end
if meta.had_secrets and not (meta.secrets or request.secrets) then return commit.run({ error = 'secrets' }) end
if request.secrets and not meta.secrets then meta.secrets, turn.fields.secrets = true, ARGV[request.secrets] end

controls.repeated()
audit.of_call('retried', call, request.by, { status = call.answer })
calls.record(call, 'retried', request.by)
if meta.retired then
  meta.retired, turn.opened = nil, true
  index.reopen(turn)
  redis_call('PERSIST', turn.key)
  redis_call('PERSIST', P .. 'events:' .. turn.id)
end
meta.undone = meta.undone + 1
work.count('backlog', 1)
-- The turn's other calls have been dealt with, and `timeout` is the closing that spares a pending call.
if meta.closing then meta.closing = 'timeout' end
if call.owner then keys.copy_result(call, meta.keep) end -- Its key was kept, and goes on replaying the error.
if call.effect then keys.want(call.effect, call.id, meta.keep) end
for _, field in ipairs(FORGOTTEN) do call[field] = nil end
call.route, call.retried = request.route, (tonumber(call.retried) or 0) + 1
redis_call('HDEL', turn.key, 'x' .. call.index)
-- As after a late approval, the turn keeps its answer, the deadline no longer binds, and `result` waits.
call.answer = 'pending'
calls.store(call, 'l', '[{"status":"pending","why":"retried"},null]')
if meta.closing or tonumber(call.index) < meta.fed then
  window.resume(call)
else
  call.state, turn.hungry = nil, true
end
return commit.run({})
