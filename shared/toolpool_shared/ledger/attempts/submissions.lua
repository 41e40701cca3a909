-- Recording a turn: a pool's, or the next rows of a job. The request has `max_backlog` and `max_memory`.
local submissions = {}
local revision = catalogue.revision()
local backlog = tonumber(redis_call('HGET', P .. 'counts', 'backlog')) or 0
local short = not memory.admits(request.max_memory)

local function refusal(plan, key)
  if plan.staged > 0 and redis_call('HLEN', key) ~= plan.staged * 2 then return 'unstaged' end
  if plan.forced then return nil end
  if plan.meta.revision ~= revision then return 'stale' end
  if short then return 'memory' end
  if backlog + plan.meta.size > request.max_backlog then return 'backlog' end
end

function submissions.submit(plan)
  local key, meta = P .. 'turn:' .. plan.id, plan.meta
  -- Loading it has it written again, so that a wait for the replicas covers a repeated submit too.
  if turns.load(plan.id) then return 'ok' end
  local refused = refusal(plan, key)
  if refused then
    redis_call('UNLINK', key)
    return refused
  end
  if plan.staged > 0 then redis_call('PERSIST', key) end
  local turn, life = turns.adopt(plan.id, meta), meta.deadline or meta.keep
  meta.at, meta.open, meta.undone, meta.fed = now, meta.size, meta.size, 0
  if meta.width then meta.busy = 0 end
  meta.sequence = turns.sequence(meta.size) - meta.size
  if meta.deadline then
    meta.deadline = now + meta.deadline
    timers.arm('d' .. plan.id, meta.deadline)
  end
  turn.fields.head = ARGV[plan.head]
  if plan.secrets then meta.secrets, turn.fields.secrets = true, ARGV[plan.secrets] end
  if plan.chord then meta.chord, turn.fields.chord = true, ARGV[plan.chord] end
  for i, call in ipairs(plan.calls) do
    calls.store(calls.adopt(turn, digits[i - 1], call), 's', ARGV[plan.specs + i - 1])
    if call.effect and not call.refusal then keys.want(call.effect, call.id, life) end
  end
  for name, times in pairs(plan.repairs or {}) do work.count('repairs|' .. name, times) end
  work.count('backlog', meta.size)
  backlog = backlog + meta.size
  turn.opened, turn.hungry, turn.answered = true, true, meta.size == 0
  return 'ok'
end

return submissions
