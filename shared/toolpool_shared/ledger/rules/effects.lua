-- Idempotency keys. A key is `held` by its owner, `unknown`, or `done`. `call.doubts` counts the owner's
-- attempts that were interrupted: while it is set, only a return, `reconcile` or `resolve` ends the call.
local MAX_RECONCILES, BYTES_PER_BUDGET = 3, 16384
local undoubted = {} -- by mark: the family for which this script has searched it in vain

local function load_key(name)
  local stored = redis_call('HGET', P .. 'key:' .. name, 'meta')
  return stored and decode(stored) or nil
end

local function save_key(name, key) redis_call('HSET', P .. 'key:' .. name, 'meta', encode(key)) end

-- The key that a duplicate waits on, unless a call with other arguments has taken it since.
local function awaited_key(call)
  local key = call.wait == 'key' and load_key(call.effect.key)
  return key and key.arguments == call.effect.arguments and key or nil
end

-- Models retry on their own, under new keys. The mark makes the same caller's identical call find this key.
local function mark_doubt(call, name, key)
  local mark = call.effect.mark
  redis_call('SADD', P .. 'doubt:' .. mark, name)
  redis_call('PERSIST', P .. 'doubt:' .. mark)
  key.marks, undoubted[mark] = key.marks or {}, nil
  key.marks[mark] = true
  save_key(name, key)
end

-- A mark lasts as long as the longest-lived key behind it.
local function review_marks(key)
  for mark in pairs(key.marks or {}) do
    local set, longest = P .. 'doubt:' .. mark, 0
    for _, name in ipairs(redis_call('SMEMBERS', set)) do
      local left = redis_call('PTTL', P .. 'key:' .. name)
      local other = load_key(name)
      if not (other and other.marks and other.marks[mark]) then
        redis_call('SREM', set, name)
      elseif left == -1 then
        longest = nil
        break
      else
        longest = math.max(longest, left + 1)
      end
    end
    if longest then redis_call('PEXPIRE', set, longest) end
  end
end

local function settle_key(call, verdict, body)
  local name = call.effect.key
  local key = load_key(name) or { owner = call.id, arguments = call.effect.arguments }
  key.state, key.why = 'done', verdict.why
  redis_call('HSET', P .. 'key:' .. name, 'meta', encode(key), 'body', body or 'null')
  if call.effect.ttl then redis_call('PEXPIRE', P .. 'key:' .. name, call.effect.ttl) end
  review_marks(key)
  keys_to_drain[name] = true
end

local function free_key(call, verdict, body)
  local name = call.effect.key
  local key = load_key(name)
  redis_call('DEL', P .. 'key:' .. name)
  if key then review_marks(key) end
  keys_to_drain[name] = { call = call, verdict = verdict, body = body }
end

-- `still_running`: only the caller's deadline has passed, so duplicates can go on waiting for the result.
local function tell_unknown(call, still_running)
  local name = call.effect.key
  local key = load_key(name) or { owner = call.id, arguments = call.effect.arguments, state = 'held' }
  if not still_running then
    key.state = 'unknown'
    keys_to_drain[name] = true
  end
  mark_doubt(call, name, key)
  redis_call('ZADD', P .. 'calls:unknown', 0, call.id)
  if call.answer ~= 'outcome_unknown' then notice('outcome_unknown', call) end
  answer(call, { status = 'outcome_unknown', why = call.interrupted or 'running' }, call.said)
end

-- An interrupted effect will not run again as it is: ask its `reconcile`, or leave it to a person.
local function give_up(call, unserved)
  local tries = call.reconciles or 0
  if call.effect.reconcile and tries < MAX_RECONCILES and not unserved then
    call.reconciling = true
    local at = math.max(call.safe_at or 0, now + (tries > 0 and backoff(call, tries) or 0))
    park(call, 'reconcile', not call.strays and at or nil)
    if call.strays or too_late(call) then tell_unknown(call) end
  else
    local meta = call.turn.meta
    if not call.rested then meta.resting = (meta.resting or 0) + 1 end
    call.state, call.reconciling, call.rested = 'unknown', nil, true
    tell_unknown(call)
  end
end

-- Every ending of a call comes through here, so none can free a key that is in doubt.
local function conclude(call, verdict, body)
  if call.owner then
    if verdict.status == 'ok' then
      settle_key(call, verdict, body)
    elseif call.doubts then
      return give_up(call, verdict.why == 'unserved')
    else
      -- It started, and said that nothing happened; `timeout` and `cancelled` are never said of such an effect.
      if call.attempts and (verdict.status == 'timeout' or verdict.status == 'cancelled') then
        verdict = { status = 'error', why = 'not_happened' }
      end
      free_key(call, verdict, body)
    end
  end
  close(call, verdict, body)
end

local function replay(call, name, key, why)
  local same_turn = split_id(key.owner) == call.turn.id
  local verdict = { status = 'ok', replayed = true, of = key.owner, why = why or (same_turn and 'twin') or key.why }
  local body = redis_call('HGET', P .. 'key:' .. name, 'body')
  budget = budget - math.floor(#body / BYTES_PER_BUDGET)
  close(call, verdict, body)
end

local function share_doubt(call, name, key)
  mark_doubt(call, name, key)
  close(call, { status = 'outcome_unknown', why = 'earlier', of = key.owner })
end

local function answer_pending(call, of)
  if call.turn.meta.pending then answer(call, { status = 'pending', of = of }) end
end

-- The key of an identical call whose outcome is or was unknown. Unknown wins over settled.
local function find_doubt(call)
  local mark, family, found_name, found = call.effect.mark, call.effect.family, nil, nil
  if undoubted[mark] == family then return nil end
  for _, name in ipairs(redis_call('SMEMBERS', P .. 'doubt:' .. mark)) do
    local key = load_key(name)
    -- Identical calls of a repeatable tool in one turn share a family, and are all meant.
    if key and key.family ~= family and key.marks and key.marks[mark] then
      found_name, found = name, key
      if key.state ~= 'done' then break end
    end
  end
  if not found then undoubted[mark] = family end
  return found_name, found
end

-- Makes the call its key's owner and returns true, or else answers or parks it.
local function claim_key(call, token)
  local effect = call.effect
  local name, key = effect.key, load_key(effect.key)
  if not key then
    local other_name, other = find_doubt(call)
    if not other then
      call.owner = true
      effect.idempotency_key = string.sub(redis.sha1hex(name .. call.id .. token), 1, 32)
      save_key(name, { state = 'held', owner = call.id, arguments = effect.arguments, family = effect.family })
      return true
    elseif other.state == 'done' then
      replay(call, other_name, other, 'settled')
    else
      share_doubt(call, other_name, other)
    end
  elseif key.arguments ~= effect.arguments then
    close(call, { status = 'key_conflict', of = key.owner })
  elseif key.state == 'done' and budget > 0 then
    replay(call, name, key)
  elseif key.state == 'unknown' then
    share_doubt(call, name, key)
  else
    redis_call('ZADD', P .. 'waiters:' .. name, now, call.id)
    park(call, 'key')
    if key.state == 'done' then keys_to_drain[name] = true end
    local owner = load_call(key.owner)
    if owner and owner.state == 'awaiting_approval' then answer_pending(call, owner.id) end
    -- The owner may need the very place that this call has.
    if owner and owner.wait == 'turn' then leave_window(call) end
  end
  return false
end

-- Answers the duplicates that waited on a key, or lets them try for themselves if it is free again.
local function drain_key(name, last)
  local waiters = P .. 'waiters:' .. name
  if redis_call('EXISTS', waiters) == 0 then return end
  local key = load_key(name)
  while redis_call('EXISTS', waiters) == 1 do
    if budget <= 0 then return arm('k' .. name, now) end
    budget = budget - 1
    local call = load_call(redis_call('ZPOPMIN', waiters)[1])
    if call then
      call.wait = nil
      local same = key and key.arguments == call.effect.arguments
      local verdict = type(last) == 'table' and last.verdict
      if same and key.state == 'done' then
        replay(call, name, key)
      elseif same and key.state == 'unknown' then
        share_doubt(call, name, key)
      elseif verdict and (verdict.why == 'person' or (verdict.status == 'error' and last.call.turn == call.turn)) then
        local shared = { status = verdict.status, why = verdict.why, reason = verdict.reason, of = last.call.id }
        close(call, shared, last.body)
      else
        resume(call)
      end
    end
  end
end
