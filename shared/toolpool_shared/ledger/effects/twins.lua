-- A call whose effect is another call's too. It gets that one's result, or waits for it, or shares its doubt and hears
-- later how that ends. `twins:<call>` holds those that wait to hear of a call, the parked ones first.
local twins = { ANSWERED = 1e15, BYTES_PER_BUDGET = 16384 }

-- Whether the call has passed all the checks that a worker would make before it showed a result.
function twins.is_screened(call)
  if call.screened or not call.effect.open then return call.screened end
  return call.turn.meta.revision == catalogue.revision() or not catalogue.get('guarded', call.tool)
end

-- The verdict and body with which a settled key answers this call. If its filters have yet to see the body, that
-- comes third.
function twins.result(call, key, why)
  local stored, body = keys.answer_of(key.owner)
  local verdict = { status = key.state == keys.FAILED and 'error' or 'ok', replayed = true, of = key.owner }
  verdict.why = not stored and 'gone' or not twins.is_screened(call) and 'withheld' or nil
  if verdict.why then return verdict end
  verdict.why = why or (key.marked and 'settled') or (split_id(key.owner) == call.turn.id and 'twin') or stored.why
  verdict.edited = stored.edited
  work.budget = work.budget - math.floor(#body / twins.BYTES_PER_BUDGET)
  if call.view and call.view ~= stored.view then return verdict, nil, body end
  return verdict, verdict.status == 'ok' and memory.stand_in(call, body) or body
end

-- The call may be sent again, so its own names come to stand for the key too.
function twins.replay(call, key, verdict, body)
  for _, name in ipairs((select(2, keys.find(call.effect)))) do
    keys.write(name, key.state, key.ends, key.owner, call.effect.arguments)
  end
  if not body and verdict.why ~= 'gone' then verdict.why = 'withheld' end
  if call.state == 'done' then return answers.give(call, verdict, body) end
  if key.marked then doubts.forget(call.effect, key) end
  answers.close(call, verdict, body)
end

function twins.listen(call, id, rank)
  call.awaits = id
  redis_call('ZADD', P .. 'twins:' .. id, rank, call.id)
end

local function is_waiting(call)
  return call and call.state ~= 'running' and call.state ~= 'done' and not (call.doubts or call.later)
end

function twins.share_doubt(call, id)
  local other = calls.load(id)
  if other and other.state ~= 'done' then
    doubts.mark(other, call.effect)
    twins.listen(call, id, twins.ANSWERED)
  end
  local verdict = { status = 'outcome_unknown', why = is_waiting(other) and 'waiting' or 'earlier', of = id }
  if call.state ~= 'done' then answers.close(call, verdict) end
end

function twins.wait_for(call, owner)
  twins.listen(call, owner.id, now)
  calls.park(call, 'key')
  local child_asks = owner.children and owner.answer == 'pending' and not (owner.later or owner.patient or owner.retried)
  if owner.state == 'awaiting_approval' or child_asks then answers.pending(call, owner.id) end
  -- The owner may need the very place that this call has.
  if owner.wait == 'turn' then window.leave(call) end
end

-- The first of the duplicates that wait for this call. Any beyond those are answered at their deadlines.
function twins.parked(owner)
  local found, list = {}, P .. 'twins:' .. owner.id
  for _, id in ipairs(redis_call('ZRANGEBYSCORE', list, '-inf', twins.ANSWERED / 2, 'LIMIT', 0, 50)) do
    local call = calls.load(id)
    if call and call.wait == 'key' and call.awaits == owner.id then found[#found + 1] = call end
  end
  return found
end

-- Makes the call its key's owner and returns true, or else answers or parks it. Or it returns false and a result, which
-- the worker is to put through this caller's filters before it asks again.
function twins.claim(call, ask)
  local key, free, conflict = keys.find(call.effect)
  if conflict then return answers.close(call, { status = 'key_conflict', of = conflict.owner }) end
  key = key or doubts.find(call.effect)
  if not key then
    keys.own(call, free)
    return true
  end
  if key.state == keys.HELD then
    local owner = not key.marked and calls.load(key.owner)
    if owner and owner.state ~= 'done' and not doubts.is_given_up(owner) then return twins.wait_for(call, owner) end
    return twins.share_doubt(call, key.owner)
  end
  if work.budget <= 0 then return calls.park(call, 'retry', now) end
  local verdict, body, unfiltered = twins.result(call, key)
  if unfiltered and ask.filtered ~= key.owner then
    return false, { filter = unfiltered, of = key.owner, status = verdict.status }
  end
  twins.replay(call, key, verdict, body or unfiltered and ARGV[ask.body])
end

-- A person has corrected the owner's arguments, so its key has to stand for the new ones too. Returns the verdict if
-- another call has those.
function twins.claim_edited(call, effect)
  local free, other = {}, doubts.find(effect)
  for _, name in ipairs(effect.names) do
    local key = keys.load(name)
    if not key then free[#free + 1] = name elseif key.owner ~= call.id then other = key end
  end
  if other then return { status = 'key_conflict', why = 'edited', of = other.owner } end
  keys.widen(call.effect, { names = free, arguments = effect.arguments, keyed = effect.keyed })
  for _, name in ipairs(call.effect.names) do keys.write(name, keys.HELD, nil, call.id, call.effect.arguments) end
end

-- What is known of an effect, as a key. If it has none, that may be a call which is yet to take it and which `counts`.
function twins.look_up(effect, counts)
  local key, _, conflict = keys.find(effect)
  key = key or not conflict and doubts.find(effect)
  local holder = key and key.state == keys.HELD and calls.load(key.owner)
  if conflict or (key and not (is_waiting(holder) and calls.too_late(holder))) then return key end
  for id in keys.wanted(effect) do
    local twin = calls.load(id)
    local alive = is_waiting(twin) and twin.effect and not (twin.refusal or calls.too_late(twin))
    if alive and counts(twin) and keys.fits(twin.effect.arguments, effect) then
      return { state = keys.HELD, owner = id }
    end
  end
end

-- "Nothing happened" is said of an effect only after a look at its key, even if no worker ever saw the call.
-- Returns whether this has answered it.
function twins.answer_unstarted(call, verdict)
  local status, place = verdict.status, call.turn.meta.sequence + call.index
  -- A later twin is about to be refused for the same reason, unless that is how long this one has waited.
  local outwaited = status == 'timeout' or verdict.why == 'max_wait'
  local key = twins.look_up(call.effect, function(twin)
    return twin.turn.meta.sequence + twin.index < place and twin.wait ~= 'key' or outwaited and twin.turn ~= call.turn
  end)
  if not key or (key.state == keys.HELD and status == 'cancelled' and is_waiting(calls.load(key.owner))) then
    return false
  elseif key.state == keys.HELD then
    twins.share_doubt(call, key.owner)
  elseif status == 'error' and not verdict.why and not twins.is_screened(call) then
    answers.close(call, { status = 'error', why = 'unchecked', of = key.owner }) -- A guard broke.
  else
    twins.replay(call, key, twins.result(call, key))
  end
  return true
end

-- A parked duplicate takes its original's result, or tries for itself if the key is free again.
function twins.wake(call, source)
  local key = keys.find(call.effect)
  call.wait = nil
  if key and key.state ~= keys.HELD then
    local verdict, body, unfiltered = twins.result(call, key)
    if not unfiltered then return twins.replay(call, key, verdict, body) end
  elseif source and source.state ~= 'done' then
    return twins.share_doubt(call, source.id)
  elseif source and not key then
    local verdict, body = keys.answer_of(source.id)
    local declined = verdict and verdict.status == 'error' and (source.turn == call.turn or verdict.why == 'waited')
    if declined or (verdict and verdict.why == 'person') then
      local same = { status = verdict.status, why = verdict.why, reason = verdict.reason, of = source.id }
      same.edited = verdict.edited
      return answers.close(call, same, call.view == source.view and body or nil) -- Filters have yet to see it.
    end
  end
  keys.want(call.effect, call.id, call.turn.meta.keep)
  window.resume(call)
end

-- A call that has shared a doubt gets its later result, unless another twin may yet take the key.
function twins.inform(call, source)
  local key = twins.look_up(source and source.effect or call.effect, function() return true end)
  -- A short `key_ttl` may have run out while others were told.
  key = key or source and source.answer == 'ok' and { state = keys.DONE, owner = source.id, ends = now }
  if not key then return answers.give(call, { status = 'error', why = 'not_happened' }) end
  if key.state == keys.HELD then return twins.share_doubt(call, key.owner) end
  twins.replay(call, key, twins.result(call, key, 'settled'))
end

-- Deals with those that wait to hear of this call, as far as there is anything to hear.
function twins.drain(id)
  local list, source = P .. 'twins:' .. id, calls.load(id)
  local last = (not source or source.state == 'done') and '+inf' or doubts.is_given_up(source) and twins.ANSWERED / 2
  while last do
    local first = redis_call('ZRANGEBYSCORE', list, '-inf', last, 'LIMIT', 0, 1)[1]
    if not first then return end
    if work.budget <= 0 then return timers.arm('t' .. id, now) end
    work.budget = work.budget - 1
    redis_call('ZREM', list, first)
    local call = calls.load(first)
    if call and call.awaits == id then
      call.awaits = nil
      if not call.effect then
        cache.wake(call, id)
      elseif call.wait == 'key' then
        twins.wake(call, source)
      else
        twins.inform(call, source)
      end
    end
  end
end

-- For the effects and flights that this script has ended or given up on. Mostly nobody waits, and one command tells.
function twins.review(ended)
  local lists = {}
  if redis_call('EXISTS', P .. 'caches') == 1 then cache.review(ended) end
  for i, call in ipairs(ended) do
    if call.marks and call.state == 'done' then doubts.settle(call) end
    lists[i] = P .. 'twins:' .. call.id
  end
  local awaited = redis_call('EXISTS', unpack(lists)) > 0
  for _, call in ipairs(ended) do
    if awaited then twins.drain(call.id) elseif call.answer == 'ok' then call.effect = nil end
  end
end

return twins
