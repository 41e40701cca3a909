-- A call whose tool has returned `Later` waits here, with no worker, lease or slot. A callback, a poll or a child turn
-- queues it again. Its state is the field `w<i>` of its turn, and the payloads that it has yet to read are `p<i>.<n>`.
local waits = { KEY = P .. 'calls:waiting', MAX_LOST = 10 }

function waits.payload(call, number) return format('p%s.%d', call.index, number) end

function waits.unread(call) return (call.received or 0) - (call.read or 0) end

local function strike_off(call)
  if not call.later.reading then return end
  call.later.reading, call.read = nil, (call.read or 0) + 1
  redis_call('HDEL', call.turn.key, waits.payload(call, call.read))
end

function waits.resume(call)
  if call.timer then timers.disarm_call(call) end
  if call.state == 'waiting' then redis_call('ZREM', waits.KEY, call.id) end
  if call.rested then call.rested, call.turn.meta.resting = nil, call.turn.meta.resting - 1 end
  calls.record(call, 'queued')
  queues.send(call)
end

-- Answers `pending` if the turn asks for that or is out of time, and tells the call's ancestors.
local function tell(call)
  local due = call.turn.meta.pending or calls.too_late(call) == 'timeout'
  if due and not call.answer then answers.give(call, { status = 'pending', why = 'waiting', of = call.awaits }) end
  if call.turn.meta.parent then families.hold_up(call, true) end
end

local function has_news(call)
  for _, batch in ipairs(call.later.turns or {}) do
    local turn = turns.load(batch)
    if not turn or turn.meta.open == 0 then return true end
  end
  return not call.later.turns and waits.unread(call) > 0
end

-- `op` is the `Report` of an attempt that has returned `Later`.
function waits.begin(call, op)
  local later = call.later or { ends = now + op.timeout, every = op.every }
  call.later, call.turn.meta.waits, later.turns, later.tries = later, true, op.turns, nil
  strike_off(call)
  calls.store(call, 'w', ARGV[op.state])
  if call.answer ~= 'outcome_unknown' then call.doubts, call.interrupted, call.said = nil, nil, nil end
  calls.record(call, 'waiting')
  if call.owner then work.effects[#work.effects + 1] = call end -- What it has done so far outdates cached reads.
  if has_news(call) then return waits.resume(call) end
  call.state, call.retries, call.screened = 'waiting', nil, nil -- Its next admission brings those again.
  if call.effect then call.effect.open = nil end
  local pause = later.every and (call.cancelled and 0 or later.every) or math.huge
  local due = math.min(later.ends, now + pause)
  redis_call('ZADD', waits.KEY, due, call.id)
  timers.advance('w', due)
  tell(call)
  for _, twin in ipairs(twins.parked(call)) do tell(twin) end
end

-- Waiting calls lie by when they are due, and share one timer. Takes out a piece of those that are.
function waits.take_due()
  local due = redis_call('ZRANGEBYSCORE', waits.KEY, '-inf', now, 'LIMIT', 0, 100)
  in_bulk('ZREM', waits.KEY, due)
  local soonest = tonumber(redis_call('ZRANGE', waits.KEY, 0, 0, 'WITHSCORES')[2])
  if soonest then timers.advance('w', soonest) end
  work.budget = work.budget - #due
  return due
end

-- It has fallen due. Returns whether that was for a poll. The last one comes as its time runs out.
function waits.poll(call)
  local later = call.later
  if not later.every or later.last then return false end
  later.last = now >= later.ends or nil
  waits.resume(call)
  return true
end

-- A call that polls is cancelled. It is answered at once, and polled once more, so that `finish` can stop the work.
function waits.call_off(call)
  if call.later.called_off then return end
  call.later.called_off, call.later.last = true, nil
  if call.owner then
    call.doubts = call.doubts or 1
    doubts.tell(call)
  else
    answers.give(call, { status = 'cancelled' })
  end
  if call.state == 'waiting' then waits.resume(call) end
end

-- Counts an attempt to go on with the call.
function waits.start(call)
  local later = call.later
  later.tries, later.reading = (later.tries or 0) + 1, not later.turns and waits.unread(call) > 0 or nil
  if call.cancelled and not later.reading then later.last = true end
end

function waits.grant(call, grant)
  grant.state = calls.field(call, 'w')
  if call.later.turns then return end
  grant.run, grant.finish, grant.session = nil, call.attempts, nil
  grant.cancelled = not call.later.reading and call.cancelled or nil
  if not call.later.reading then return end
  grant.payload = redis_call('HGET', call.turn.key, waits.payload(call, (call.read or 0) + 1))
end

-- The wait is over, whatever becomes of the call.
function waits.forget(call)
  local fields = { 'w' .. call.index }
  for number = (call.read or 0) + 1, call.received or 0 do fields[#fields + 1] = waits.payload(call, number) end
  redis_call('HDEL', call.turn.key, unpack(fields))
  call.later, call.read, call.received, call.turn.fields[fields[1]] = nil, nil, nil, nil
end

-- Whether the call waits for something that no deadline binds: itself, or through its original or a descendant.
local function is_patient(call)
  local owner = call.wait == 'key' and calls.load(call.awaits) or call
  return owner.later or (owner.patient and families.is_patient(owner))
end

-- For a duplicate that has been parked behind its original.
function waits.share(call)
  if is_patient(call) then tell(call) end
end

-- Its turn has reached its deadline. Returns whether it lives on.
function waits.outlasts(call)
  if not is_patient(call) then return false end
  tell(call)
  return true
end

-- A callback can still settle an effect that was given up on, unless its caller's secrets have gone.
function waits.revive(call)
  local later, meta = call.later, call.turn.meta
  strike_off(call)
  local mark = (call.read or 0) + (call.received or 0)
  if later.turns or waits.unread(call) == 0 or later.revived == mark then return end
  if meta.had_secrets and not meta.secrets then return end
  later.revived, later.tries = mark, nil
  waits.resume(call)
  return true
end

-- Follows up on what this script has done to a turn. Returns whether that has set off more.
function waits.settle(turn)
  local busy, changed = false, {}
  if turn.meta.parent and not turn.meta.adopted then families.adopt(turn) end
  local parent = turn.answered and turn.meta.kept and calls.load(turn.meta.parent)
  if parent and parent.state == 'waiting' and has_news(parent) then
    waits.resume(parent)
    busy = true
  end
  for _, call in pairs(turn.calls) do
    if call.later or call.received or call.children then changed[#changed + 1] = call end
  end
  for _, call in ipairs(changed) do
    if call.state == 'done' and (call.later or call.received) then waits.forget(call) end
    if call.state == 'unknown' and call.later and waits.revive(call) then busy = true end
    if call.children and families.release(call) then busy = true end
  end
  return busy
end

return waits
