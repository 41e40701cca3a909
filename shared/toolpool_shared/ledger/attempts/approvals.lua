-- Asking people. `call.signed` holds the approvals of the values that are shown.
local approvals = {
  EDITED = 'edited', -- in place of their hash, until a worker has seen the corrected values
}

-- A name that is typed twice is one person, however it is spelled.
local function plain(name) return type(name) == 'string' and string.lower(match(name, '^%s*(.-)%s*$')) end

-- A decider without a tenant may be that user of any tenant.
function approvals.is_own(call, decider)
  local caller = turns.head(call.turn)
  return plain(caller.user) == plain(decider.user) and (not decider.tenant or caller.tenant == decider.tenant)
end

-- Whether the approval came from someone with a role of each group. A deploy may have added groups since.
local function is_entitled(signature, groups)
  local has = {}
  for _, role in ipairs(signature.roles or {}) do has[role] = true end
  for _, group in ipairs(groups) do
    local found = false
    for _, role in ipairs(group) do found = found or has[role] end
    if not found then return false end
  end
  return true
end

function approvals.has_signed(signed, by)
  for _, signature in ipairs(signed or {}) do
    if plain(signature.by) == plain(by) then return true end
  end
end

function approvals.names(signed)
  local names = {}
  for i, signature in ipairs(signed) do names[i] = signature.by end
  return concat(names, ', ')
end

-- The approvals that still count. They cover the values that were shown, and no others.
local function standing(call, ask, terms)
  local signed = {}
  if call.shown == approvals.EDITED then call.shown = ask.shown or call.shown end
  if call.shown and ask.shown and call.shown ~= ask.shown then return signed end
  for _, one in ipairs(call.signed or { call.approved and { by = call.by, roles = call.approver_roles } }) do
    if is_entitled(one, terms.approvers or {}) and not (one.own and ask.people) then signed[#signed + 1] = one end
  end
  return signed
end

-- Returns whether the call now waits for a person.
function approvals.ask(call, ask, terms)
  local signed = standing(call, ask, terms)
  call.signed, call.needs, call.approved = signed[1] and signed, ask.people, #signed >= (ask.people or 1) or nil
  if call.approved then call.by = approvals.names(signed) end
  if call.approved or not ask.approval then return false end
  local job = ask.people and call.row and jobs.load(call.turn.meta.job)
  if job and job.state == 'running' then
    -- A row takes more people than its job has had. They are asked about the job, which takes the row back.
    job.needs = ask.people
    jobs.ask(job, call.signed)
    jobs.withdraw(job)
    return true
  end
  if ask.spec then calls.store(call, 's', ARGV[ask.spec]) end
  call.state, call.shown, call.by, call.approver_roles = 'awaiting_approval', ask.shown, nil, nil
  audit.of_call('approval_requested', call, nil, { approvers = terms.approvers, needed = ask.people })
  calls.record(call, 'awaiting_approval')
  redis_call('ZADD', P .. 'calls:awaiting_approval', 0, call.id)
  timers.arm_call(call, now + terms.approval_timeout)
  turns.emit(call.turn, '["approval",' .. call.index .. ']')
  answers.pending(call)
  if call.turn.meta.parent then families.hold_up(call) end
  return true
end

return approvals
