-- A call's record, which is read and written with its turn. model/stored.py has its fields.
-- Lua makes room in a table even for a nil, so code that every call passes clears only the fields that are set.
local calls = { MAX_HISTORY = 60, OWED = 86400000, RETRIES = 3 }

function calls.adopt(turn, index, call)
  call.id, call.index, call.turn = turn.id .. '-' .. index, index, turn
  turn.calls[index] = call
  return call
end

-- `stored` is its record, if that has just been read. One that is damaged is left for `commit` to end.
function calls.at(turn, index, stored)
  if type(index) == 'number' then index = digits[index] end
  if turn.calls[index] then return turn.calls[index] end
  stored = stored or redis_call('HGET', turn.key, 'c' .. index)
  if not stored then return nil end
  local readable, call = pcall(decode, stored)
  if readable and type(call) == 'table' then return calls.adopt(turn, index, call) end
  turn.damaged = true
  return calls.adopt(turn, index, { state = 'done', damaged = true })
end

function calls.load(id)
  local batch, index = split_id(id)
  local turn = batch and turns.load(batch)
  return turn and calls.at(turn, index) or nil
end

-- Reads the calls of many operations with one command per turn. Returns them by id.
function calls.load_for(operations)
  local by_turn, found = {}, {}
  for i = 1, #operations do append(by_turn, split_id(operations[i].id)) end
  for batch, places in pairs(by_turn) do
    local fields = {}
    for i = 1, #places do fields[i] = 'c' .. places[i] end
    local stored = redis_call('HMGET', P .. 'turn:' .. batch, 'meta', unpack(fields))
    local turn = turns.load(batch, stored[1])
    for i = 1, turn and #places or 0 do
      local call = calls.at(turn, places[i], stored[i + 1])
      if call then found[call.id] = call end
    end
  end
  return found
end

-- Sets one of the call's other fields in the turn's hash: `s` spec, `r` answer, `l` later result or `x` traceback.
function calls.store(call, kind, value) call.turn.fields[kind .. call.index] = value end

function calls.field(call, kind)
  return call.turn.fields[kind .. call.index] or redis_call('HGET', call.turn.key, kind .. call.index)
end

-- Adds a line to the call's history. A long one keeps its start and its end.
function calls.record(call, kind, detail)
  local history, age = call.history or {}, digits[now - call.turn.meta.at]
  if #history >= calls.MAX_HISTORY then table.remove(history, calls.MAX_HISTORY / 2) end
  call.history, history[#history + 1] = history, age .. ' ' .. kind .. (detail and ' ' or '') .. (detail or '')
end

function calls.park(call, wait, till)
  call.state, call.wait = 'parked', wait
  calls.record(call, 'parked', wait)
  if till then timers.arm_call(call, till) end
end

-- The status that a call gets if it has not started by now: it was cancelled, or its turn ran out of time.
function calls.too_late(call)
  local meta = call.turn.meta
  if call.cancelled or meta.closing == 'cancelled' then return 'cancelled' end
  -- A turn that has begun to close stays late, even if Redis's clock is set back.
  if (meta.closing or (meta.deadline and meta.deadline <= now)) and call.answer ~= 'pending' then return 'timeout' end
end

-- What a person has approved is not dropped for a passing fault. It waits, for a day at most.
-- So does a call that has been waiting, for as long as it would have, or has a callback to read.
function calls.is_owed(call)
  if call.later and not call.reconciling then
    return now < call.later.ends + ((call.received or 0) > (call.read or 0) and calls.OWED or 0)
  end
  if not call.approved or call.doubts then return false end
  call.owed = call.owed or now + calls.OWED
  return now < call.owed
end

function calls.has_tries_left(call, tries) return (tries or 0) <= (call.retries or calls.RETRIES) end

function calls.tool_runs(call) return call.strays or (call.state == 'running' and not call.reconciling) end

return calls
