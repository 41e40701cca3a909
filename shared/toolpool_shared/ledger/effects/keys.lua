-- Idempotency keys. An effect has several names (identity.py), and its key is written under each that is free. Keys lie
-- in 256 hashes, where each takes a hundred bytes and none can be evicted for having an expiry. A key is text:
-- `<state><when it ends> <its owner> <hashes of its arguments>[@<its turn>]`. Its result is its owner's answer.
local keys = { HELD = 'h', DONE = 'd', FAILED = 'f', WANTED = 10, PIECE = 500 }
local HASHES, WANTERS = P .. 'keys:', P .. 'wanted:'
local ending = {} -- by hash: when the first of the keys that this script wrote there ends
local lists, takers = {}, {} -- of the calls that wanted a key, and the one that has taken it

local function place(name) return HASHES .. sub(name, 1, 2), sub(name, 3) end

function keys.load(name)
  local stored = redis_call('HGET', place(name))
  if not stored then return nil end
  local state, ends, owner, arguments = match(stored, '^(%a)(%d*) (%S+) (.*)$')
  ends = tonumber(ends)
  if state and (ends or math.huge) > now then
    return { name = name, state = state, ends = ends, owner = owner, arguments = arguments }
  end
end

function keys.write(name, state, ends, owner, arguments)
  local shard = sub(name, 1, 2)
  local key = state .. (ends and digits[ends] or '') .. ' ' .. owner .. ' ' .. arguments
  redis_call('HSET', HASHES .. shard, sub(name, 3), key)
  if ends and ends < (ending[shard] or math.huge) then ending[shard] = ends end
end

-- Goes through the hashes by which this effect's arguments may be known.
function keys.hashes(effect) return string.gmatch(effect.arguments .. ' ' .. (effect.first or ''), '%S+') end

function keys.fits(arguments, effect)
  for hash in keys.hashes(effect) do
    if find(arguments, hash, 1, true) then return true end
  end
end

-- Returns the effect's key if it has one, its names that are free, and the key that it conflicts with.
function keys.find(effect)
  local free, own, other = {}, nil, nil
  for _, name in ipairs(effect.names) do
    local key = keys.load(name)
    if not key then
      free[#free + 1] = name
    elseif keys.fits(key.arguments, effect) then
      own = own or key
    else
      other = key
    end
  end
  for _, name in ipairs(not own and effect.former or {}) do
    local key = keys.load(name)
    if key and find(key.arguments, '@' .. effect.turn, 1, true) and keys.fits(key.arguments, effect) then own = key end
  end
  -- Unless `key=` names it, a key is its arguments: one that differs is another call's.
  return own, free, not own and (effect.keyed or not free[1]) and other
end

-- A worker may know more names than the pool did.
function keys.widen(effect, more)
  for _, name in ipairs(more.names) do
    if not find(concat(effect.names, ' '), name, 1, true) then table.insert(effect.names, name) end
  end
  for hash in string.gmatch(more.arguments, '%S+') do
    if not find(effect.arguments, hash, 1, true) then effect.arguments = effect.arguments .. ' ' .. hash end
  end
  if more.keyed then effect.keyed, effect.lasting = true, more.names[1] end
end

local function wanted_names(effect) return math.min(effect.keyed and 1 or 2, #effect.names) end

function keys.own(call, names)
  for i = 1, wanted_names(call.effect) do
    lists[#lists + 1], takers[#lists + 1] = WANTERS .. call.effect.names[i], call.id
  end
  call.owner, call.effect.names = true, names
  if call.retried then
    call.retaken, call.idempotency_key = (call.retaken or 0) + 1, nil
    redis_call('DEL', P .. 'result:' .. call.id) -- That of its earlier failure.
  end
  for _, name in ipairs(names) do keys.write(name, keys.HELD, nil, call.id, call.effect.arguments) end
end

-- What its tool passes on to a provider. It is new each time that the call takes its key.
function keys.for_provider(call)
  return call.idempotency_key or sub(redis.sha1hex(call.effect.names[1] .. call.id .. (call.retaken or '')), 1, 32)
end

function keys.free(call)
  for _, name in ipairs(call.effect.names) do redis_call('HDEL', place(name)) end
  call.owner = nil
end

-- For a result that has to outlast its turn. With no `life`, it lasts for good.
function keys.copy_result(call, life)
  local key, answer = P .. 'result:' .. call.id, calls.field(call, 'l') or calls.field(call, 'r')
  redis_call('SET', key, '[{"whose":"' .. turns.whose(call.turn) .. '",' .. sub(answer, 3))
  if life then redis_call('PEXPIRE', key, life) end
  memory.note_results(key, #answer)
end

-- The owner has its answer. Once that is gone, only the key's first name is left, and a worker's first. If `key=` gave
-- that name, it has to tell its turn as well, for the day on which a deploy changes `key=`.
function keys.settle(call, state, terms)
  local ttl, keep, effect = terms.ttl, call.turn.meta.keep, call.effect
  local arguments = effect.keyed and effect.turn and effect.arguments .. '@' .. effect.turn or effect.arguments
  local brief = not terms.keeps_result and math.min(ttl or keep, keep) or ttl
  for i, name in ipairs(effect.names) do
    local life = i > 1 and not call.edits and name ~= effect.lasting and brief or ttl
    keys.write(name, state, life and now + life, call.id, arguments)
  end
  if (brief or math.huge) > keep then keys.copy_result(call, ttl) end
  call.turn.meta.keys = true
end

-- The verdict and body of a call's latest answer, if that is still there.
function keys.answer_of(id)
  local batch, place_in_turn = split_id(id)
  local fresh = turns.by_id[batch] and turns.by_id[batch].fields or {}
  local later, first, turn = 'l' .. place_in_turn, 'r' .. place_in_turn, P .. 'turn:' .. batch
  local answer = redis_call('GET', P .. 'result:' .. id) or fresh[later] or fresh[first]
  if not answer then
    local stored = redis_call('HMGET', turn, later, first)
    answer = stored[1] or stored[2]
  end
  local readable, verdict, body = pcall(answers.parse, answer)
  if readable and not verdict.erased then return verdict, body end
end

-- A call takes its key when it is admitted. Until then, this lets its twins find it: the first few, and the last.
function keys.want(effect, id, life)
  for i = 1, wanted_names(effect) do
    local list = WANTERS .. effect.names[i]
    local before = redis_call('SET', list, id, 'PX', digits[math.max(life, 1)], 'NX', 'GET')
    if before then
      local part = keys.WANTED * #id
      if #before > 2 * part then before = match(sub(before, 1, part), '^.* ') .. match(before, ' (.*)', -part) end
      redis_call('SET', list, before .. ' ' .. id, 'KEEPTTL')
      redis_call('PEXPIRE', list, math.max(life, 1), 'GT')
    end
  end
end

function keys.wanted(effect)
  local ids = {}
  for i, name in ipairs(effect.names) do ids[i] = redis_call('GET', WANTERS .. name) or '' end
  return string.gmatch(concat(ids, ' '), '%S+')
end

-- Deletes the keys that have ended from a piece of one hash. The larger that is, the longer it then rests.
function keys.expire(shard, cursor)
  local hash, ended, soonest = HASHES .. shard, {}, nil
  local page = redis_call('HSCAN', hash, cursor, 'COUNT', keys.PIECE)
  for i = 1, #page[2], 2 do
    local ends = tonumber(match(page[2][i + 1], '^%a(%d*)'))
    if ends and ends <= now then ended[#ended + 1] = page[2][i] end
    if ends and ends > now then soonest = math.min(soonest or ends, ends) end
  end
  in_bulk('HDEL', hash, ended)
  work.budget = work.budget - math.ceil(#page[2] / 20)
  if soonest then ending[shard] = math.max(soonest, now + 100 * redis_call('HLEN', hash)) end
  if page[1] ~= '0' then timers.arm('k' .. shard .. page[1], now + 5) end
end

function keys.flush()
  local due, unwanted = {}, {}
  for shard, at in pairs(ending) do append(due, 'timers', digits[at], 'k' .. shard .. '0') end
  if due.timers then redis_call('ZADD', timers.KEY, 'LT', unpack(due.timers)) end
  for i, wanters in ipairs(lists[1] and redis_call('MGET', unpack(lists)) or {}) do
    if wanters == takers[i] then unwanted[#unwanted + 1] = lists[i] end
  end
  if unwanted[1] then redis_call('DEL', unpack(unwanted)) end
end

work.at_commit(keys.flush)

return keys
