-- Giving a call its result.
local answers = {
  OPEN = { ok = true, pending = true, outcome_unknown = true }, -- These never say that nothing happened.
}

function answers.report_end(call, verdict)
  local tool, turn = call.tool or '', call.turn
  work.count('calls|' .. tool .. '|' .. verdict.status, 1)
  if verdict.replayed then work.count('replays|' .. tool, 1) end
  -- A call's span has one id, which its first ending has used.
  if turn.meta.trace and not call.retried then
    local spec = call.traced_here and 'null' or calls.field(call, 's') or 'null'
    local facts = encode({ call.id, turn.meta.trace, turn.meta.at, verdict, call.history })
    work.ended[#work.ended + 1] = '[' .. facts .. ',' .. spec .. ']'
  end
end

-- The turn gets one answer per call, `r<i>`, which never changes. What is learned after `pending` or
-- `outcome_unknown` goes to `l<i>`.
function answers.give(call, verdict, body)
  local turn, before = call.turn, call.answer
  if call.in_window then window.leave(call) end
  if before == verdict.status then return end
  verdict.attempts = call.attempts
  if call.acted and call.acted > 0 and not answers.OPEN[verdict.status] then verdict.acted = true end
  if call.edited and not verdict.replayed then verdict.edited = call.edited end
  local result = '[' .. encode(verdict) .. ',' .. (body or 'null') .. ']'
  local path = body and match(body, '^{"stored":{"path":"([^"]+)"')
  if path then objects.hold(path, call.id, now + turn.meta.keep) end
  calls.record(call, 'result', verdict.status)
  call.answer, turn.unfiled = verdict.status, turn.meta.retired
  calls.store(call, before and 'l' or 'r', result)
  if not before then
    turn.meta.open, turn.meta.bytes = turn.meta.open - 1, (turn.meta.bytes or 0) + #result
    turn.answered = turn.meta.open == 0
  end
  if call.row then append(turn, 'rows', { call, verdict, body }) end
  if before ~= 'outcome_unknown' then
    turns.emit(turn, before and '["later",' .. call.index .. ']' or call.index)
    if verdict.status ~= 'pending' then answers.report_end(call, verdict) end
  end
end

function answers.pending(call, of)
  if call.turn.meta.pending then answers.give(call, { status = 'pending', of = of }) end
end

function answers.close(call, verdict, body)
  local meta = call.turn.meta
  if call.answer == 'outcome_unknown' then redis_call('ZREM', P .. 'calls:unknown', call.id) end
  if call.noted then audit.ended(call, verdict) end
  if call.effect or call.flight then work.effects[#work.effects + 1] = call end
  answers.give(call, verdict, body)
  meta.undone = meta.undone - 1
  if call.rested then call.rested, meta.resting = nil, meta.resting - 1 end
  work.count('backlog', -1)
  call.state, call.route = 'done', nil
  if call.retries or call.breaker or call.charged then call.retries, call.breaker, call.charged = nil, nil, nil end
  if call.terms then call.terms, call.started = nil, nil end
  if call.lease then call.lease = nil end
  if call.said then call.said = nil end
  if call.since or call.costs then call.since, call.costs = nil, nil end
  if call.noted and verdict.status == 'ok' then call.noted = nil end -- Any other may be retried.
end

-- A stored answer's verdict and body. Only a verdict with no body holds text of a person's.
function answers.parse(stored)
  local ends = sub(stored, -7) == '},null]' and #stored - 6 or find(stored, '},', 1, true)
  return decode(sub(stored, 2, ends)), sub(stored, ends + 2, -2)
end

return answers
