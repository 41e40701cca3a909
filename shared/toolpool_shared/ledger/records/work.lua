-- What this script has set off, for `commit` to carry out or to tell the sender.
local work = {
  -- What one script may do beyond its request. The rest goes to a timer, so Redis never blocks for long.
  budget = 250,
  due = nil, -- the earliest timer that it set
  counts = {},
  notices = {},
  ended = {}, -- calls that need a span
  gates = {}, -- that may have room for their waiters: a list, and a set
  effects = {}, -- calls whose twins may have an answer
  flushes = {}, -- functions that write what a rule has gathered
}

function work.count(name, by) work.counts[name] = (work.counts[name] or 0) + by end

-- Something for the sender of this script to log.
function work.notice(event, call)
  local trace_id = sub(turns.head(call.turn).trace or '', 4, 35)
  work.notices[#work.notices + 1] = { event, call.id, call.tool or '', trace_id }
end

function work.warn(event, id) work.notices[#work.notices + 1] = { event, id, '', '' } end

function work.touch(gate)
  if not work.gates[gate] then
    work.gates[gate] = true
    work.gates[#work.gates + 1] = gate
  end
end

function work.at_commit(flush) work.flushes[#work.flushes + 1] = flush end

-- Redis rolls nothing back. If one damaged record ended the script, what it had done for the others would be lost.
-- Returns the step's result, and whether it failed.
function work.isolated(step, subject, ...)
  local ok, result = pcall(step, subject, ...)
  if ok then return result end
  local cause = type(result) == 'table' and result.err or result
  redis.log(redis.LOG_WARNING, 'toolpool: a step for ' .. tostring(subject) .. ' failed: ' .. tostring(cause))
  work.warn('ledger_step_failed', match(tostring(subject), string.rep('%x', 28) .. '%-%d+') or '')
  return nil, true
end

return work
