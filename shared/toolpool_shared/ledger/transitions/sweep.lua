-- Fires timers, reclaims expired leases and resends vanished messages. Every worker and waiting pool runs it.
-- uses: calls catalogue
-- request: takes_spans
-- reply: {chords: the batches whose chord body is due}
local GAP, CALM, UPKEEP, SUCCESSOR_AFTER = 750, 1500, 400, 5000
local chords = {}

-- Redis rolls nothing back. If one damaged record ended the script, the others' timers and leases would be lost.
local function isolated(step, subject, ...)
  local ok, result = pcall(step, subject, ...)
  if ok then return result end
  local cause = type(result) == 'table' and result.err or result
  redis.log(redis.LOG_WARNING, 'toolpool: sweeping ' .. tostring(subject) .. ' failed: ' .. tostring(cause))
  local id = string.match(tostring(subject), string.rep('%x', 28) .. '%-%d+')
  notices[#notices + 1] = { 'sweep_step_failed', id or '', '', '' }
end

local function waited_too_long(call)
  local at, again = redis_call('HGET', LINES, call.line), now + 1000
  for gate, most in pairs(call.waits) do
    if call.since + most > now then
      again = math.min(again, call.since + most)
    elseif gate == at or blocked(gate) then
      withdraw(call)
      return conclude(call, { status = 'unavailable', why = 'max_wait' })
    end
  end
  arm_call(call, again)
end

local function fire_call(call)
  call.timer = nil
  if call.state == 'awaiting_approval' then
    withdraw(call)
    conclude(call, { status = 'denied', why = 'approval_expired' })
  elseif call.state == 'queued' then
    call.woken = nil
    release(call)
  elseif call.line then
    waited_too_long(call)
  elseif call.wait == 'retry' or call.wait == 'reconcile' then
    if call.attempts then record(call, 'queued') end
    send(call)
  end
end

local function revisit_lines(cursor)
  local page = redis_call('HSCAN', LINES, cursor, 'COUNT', 100)
  for i = 2, #page[2], 2 do touch(page[2][i]) end
  if page[1] ~= '0' then arm('l' .. page[1], now) end
  budget = budget - 100
end

local function fire(timer)
  local kind, name = string.sub(timer, 1, 1), string.sub(timer, 2)
  if kind == 'c' then
    local call = load_call(name)
    if call then fire_call(call) end
  elseif kind == 'g' then
    touch(name)
  elseif kind == 'k' then
    keys_to_drain[name] = keys_to_drain[name] or true
  elseif kind == 'l' then
    revisit_lines(name)
  elseif load_turn(name) then
    if kind == 'd' then close_turn(turns[name], 'timeout') end
    if kind == 'f' then turns[name].hungry = true end
    if kind == 'h' and turns[name].meta.chord then
      chords[#chords + 1] = name
      arm(timer, now + 2000)
    end
  end
end

local function each_sent(route, newest, act)
  local sent = P .. 'sent:' .. route
  for _, id in ipairs(redis_call('ZRANGEBYSCORE', sent, '-inf', newest, 'LIMIT', 0, math.max(budget, 0))) do
    local call = load_call(id)
    budget = budget - 1
    redis_call('ZREM', sent, id)
    if call and call.state == 'queued' then act(call) end
  end
end

local function review_route(route, calm)
  local queue = P .. 'queue:' .. route
  if redis_call('EXISTS', P .. 'sent:' .. route) == 0 then
    redis_call('UNLINK', queue)
    return redis_call('SREM', P .. 'routes:active', route)
  end
  local known = redis_call('HGET', P .. 'routes', route)
  local retired = not known and 0 or decode(known).retired
  local orphaned = retired and retired + SUCCESSOR_AFTER <= now
  local successor = orphaned and redis_call('HGET', P .. 'successors', string.match(route, ':(.*):'))
  if successor and not calm then
    each_sent(route, '+inf', function(call)
      call.route = decode(successor)
      record(call, 'queued', call.route)
      send(call)
    end)
  elseif not known and not calm then
    each_sent(route, '+inf', function(call)
      withdraw(call)
      conclude(call, { status = 'unavailable', why = 'unserved' })
    end)
  else
    -- `fetch` strikes a call off as it takes the message. So one that was sent before the oldest message in the
    -- queue, and is still listed, has lost its own.
    local oldest = redis_call('LINDEX', queue, -1)
    each_sent(route, '(' .. (oldest and (string.match(oldest, '/(%d+)"') or 0) or now), resend)
    announce(route)
  end
end

local function forget_expired_turns()
  local closed = P .. 'turns:closed'
  for _ = 1, 20 do
    local oldest = redis_call('ZRANGE', closed, 0, 49)
    for i, batch in ipairs(oldest) do
      if redis_call('EXISTS', P .. 'turn:' .. batch) == 1 then
        return i > 1 and redis_call('ZREMRANGEBYRANK', closed, 0, i - 2)
      end
    end
    if redis_call('ZREMRANGEBYRANK', closed, 0, 49) < 50 then return end
  end
  budget = 0
end

local state = redis_call('HMGET', SWEEP, 'last', 'calm', 'upkeep', 'cursor')
local last, calm = tonumber(state[1]) or now, tonumber(state[2]) or 0
local gap = now - last > GAP
-- Nobody has swept for a while, so maybe nobody could renew either. Healthy workers get a moment to do so.
if gap and last >= calm then calm = now + CALM end
if gap or (tonumber(state[3]) or 0) <= now then
  local restarted = isolated(review_catalogue, true) or 0
  calm = math.max(calm, restarted)
  local page = redis_call('SSCAN', P .. 'routes:active', state[4] or 0, 'COUNT', 50)
  for _, route in ipairs(page[2]) do isolated(review_route, route, restarted > now) end
  forget_expired_turns()
  local unfinished = budget <= 0 or page[1] ~= '0'
  if unfinished then due = now end
  redis_call('HSET', SWEEP, 'cursor', page[1], 'upkeep', unfinished and now or now + UPKEEP)
end
redis_call('HSET', SWEEP, 'last', now, 'calm', calm)

if calm <= now then
  local expired = redis_call('ZRANGEBYSCORE', LEASES, '-inf', now, 'LIMIT', 0, 100)
  for _, attempt in ipairs(expired) do isolated(lose_lease, attempt) end
  if #expired == 100 then due = now end
end
for _, timer in ipairs(redis_call('ZRANGEBYSCORE', TIMERS, '-inf', now, 'LIMIT', 0, 100)) do
  -- An earlier timer may have cancelled or moved this one.
  if (tonumber(redis_call('ZSCORE', TIMERS, timer)) or math.huge) <= now then
    redis_call('ZREM', TIMERS, timer)
    isolated(fire, timer)
  end
end
local soonest = tonumber(redis_call('ZRANGE', TIMERS, 0, 0, 'WITHSCORES')[2])
if soonest then due = math.min(due or soonest, soonest) end
local spans = request.takes_spans and redis_call('LPOP', P .. 'spans', 200)
for _, span in ipairs(spans or {}) do ended[#ended + 1] = span end
budget = math.max(budget, 100)
return commit({ chords = chords[1] and chords or nil })
