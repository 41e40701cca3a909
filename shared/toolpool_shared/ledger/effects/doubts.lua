-- Effects whose outcome is unknown. `call.doubts` counts the owner's attempts that were interrupted: while it is set,
-- only a return, `reconcile` or `resolve` ends the call.
--
-- Models retry on their own, under new keys. So a mark, which is a caller and a hash of arguments, leads such a retry
-- to the doubt: `<mark> 0 <family> <call>` while it lasts, and `<mark> 1 <family> <key>` once that has happened.
local doubts = { KEY = P .. 'doubts', MAX_RECONCILES = 3 }
local any

-- Identical calls of a repeatable tool in one turn share a family, and are all meant.
local function family_of(effect) return effect.family or effect.names[1] end

function doubts.mark(call, effect)
  call.marks, any = call.marks or {}, true
  for hash in string.gmatch(effect.arguments, '%S+') do
    local mark = effect.caller .. hash
    call.marks[mark] = call.marks[mark] or family_of(call.effect)
    redis_call('ZADD', doubts.KEY, 0, mark .. ' 0 ' .. call.marks[mark] .. ' ' .. call.id)
  end
end

-- The marked call has ended. If it happened, one retry is told so, for as long as turns are kept.
function doubts.settle(call)
  local key = keys.find(call.effect)
  for mark, family in pairs(call.marks) do
    redis_call('ZREM', doubts.KEY, mark .. ' 0 ' .. family .. ' ' .. call.id)
    if key and key.state ~= keys.HELD then
      local member = mark .. ' 1 ' .. family .. ' ' .. key.name
      redis_call('ZADD', doubts.KEY, 0, member)
      timers.arm('m' .. member, math.min(key.ends or math.huge, now + call.turn.meta.keep))
    end
  end
  call.marks = nil
end

local function first_member(prefix, from)
  return redis_call('ZRANGEBYLEX', doubts.KEY, '[' .. prefix .. from, '(' .. prefix .. '~', 'LIMIT', 0, 1)[1]
end

local function search(mark, state, own_family)
  local member = first_member(mark .. state, '')
  if member and match(member, '(%S+) %S+$') == own_family then
    member = first_member(mark .. state, own_family .. '~')
  end
  if not member then return nil end
  local family, target = match(member, '(%S+) (%S+)$')
  local call, key = state == ' 0 ' and calls.load(target), state == ' 1 ' and keys.load(target)
  if call and call.state ~= 'done' then return { state = keys.HELD, owner = target, marked = family } end
  if key and key.state ~= keys.HELD then
    key.marked = family
    return key
  end
  if call and call.marks then doubts.settle(call) end
  redis_call('ZREM', doubts.KEY, member)
  return search(mark, state, own_family)
end

-- As a key: the same caller's identical call, if it is in doubt or was. Unknown wins over settled.
function doubts.find(effect)
  if any == nil then any = redis_call('EXISTS', doubts.KEY) == 1 end
  if not any then return nil end
  for _, state in ipairs({ ' 0 ', ' 1 ' }) do
    for hash in keys.hashes(effect) do
      local key = search(effect.caller .. hash, state, family_of(effect))
      if key then return key end
    end
  end
end

-- The retry has had its answer. Later identical calls are new.
function doubts.forget(effect, key)
  for hash in string.gmatch(effect.arguments .. ' ' .. key.arguments, '%S+') do
    redis_call('ZREM', doubts.KEY, effect.caller .. hash .. ' 1 ' .. key.marked .. ' ' .. key.name)
  end
end

-- While only its turn's deadline has passed it is not, and duplicates can go on waiting for the result.
function doubts.is_given_up(call)
  return call.answer == 'outcome_unknown' and call.doubts and (call.state ~= 'running' or call.reconciling)
end

function doubts.tell(call)
  local why = call.interrupted or 'running'
  doubts.mark(call, call.effect)
  work.effects[#work.effects + 1] = call
  redis_call('ZADD', P .. 'calls:unknown', 0, call.id)
  if call.answer ~= 'outcome_unknown' then
    work.notice('outcome_unknown', call)
    audit.of_call('outcome_unknown', call, nil, { why = why })
  end
  answers.give(call, { status = 'outcome_unknown', why = why }, call.said)
end

-- An interrupted effect will not run again as it is: ask its `reconcile`, or leave it to a person.
function doubts.give_up(call, unserved)
  local tries = call.reconciles or 0
  if call.terms.reconcile and tries < doubts.MAX_RECONCILES and not unserved then
    call.reconciling = true
    local at = math.max(call.safe_at or 0, now + (tries > 0 and timers.backoff(call, tries) or 0))
    calls.park(call, 'reconcile', not call.strays and at or nil)
    if call.strays or calls.too_late(call) then doubts.tell(call) end
  else
    local meta = call.turn.meta
    if not call.rested then meta.resting = (meta.resting or 0) + 1 end
    call.state, call.reconciling, call.rested = 'unknown', nil, true
    doubts.tell(call)
  end
end

return doubts
