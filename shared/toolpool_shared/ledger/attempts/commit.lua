-- Ends every script that changes calls: does the work that the changes set off, then writes them.
local commit = { INLINE_CALLS = 500, INLINE_BYTES = 262144 }

-- Ends the calls of a turn that was cancelled, or has reached its deadline.
function commit.wind_up(turn)
  local meta = turn.meta
  while meta.cursor < meta.size do
    if work.budget <= 0 then return timers.arm('f' .. turn.id, now) end
    local call = calls.at(turn, meta.cursor)
    local status = calls.too_late(call)
    local spared = meta.gently and (call.state == 'running' or call.wait == 'key' or call.reconciling or call.later)
    if spared then status = meta.deadline and meta.deadline <= now and call.answer ~= 'pending' and 'timeout' end
    if status then attempts.abandon(call, status) end
    meta.cursor, work.budget = meta.cursor + 1, work.budget - 1
  end
end

-- Lets calls out to their queues, as far as `max_parallel` and this script's budget allow.
function commit.feed(turn)
  local meta = turn.meta
  while meta.again and meta.again[1] and meta.busy < meta.width do
    if work.budget <= 0 then return timers.arm('f' .. turn.id, now) end
    work.budget = work.budget - 1
    local call = calls.at(turn, table.remove(meta.again, 1))
    if call.wait == 'turn' then window.enter(call) end
  end
  while meta.fed < meta.size and not meta.closing do
    if work.budget <= 0 then return timers.arm('f' .. turn.id, now) end
    local call = calls.at(turn, meta.fed)
    if call.refusal then
      endings.conclude(call, { status = call.refusal, why = 'refused' })
    elseif meta.width and meta.busy >= meta.width then
      return
    elseif call.state ~= 'done' then
      if meta.width and meta.fed >= meta.width then calls.record(call, 'queued', 'max_parallel') end
      window.enter(call)
    end
    meta.fed, work.budget = meta.fed + 1, work.budget - 1
  end
end

-- Returns whether it found anything to do.
function commit.follow_up()
  local busy = false
  for _, turn in ipairs(turns.loaded) do
    if turn.damaged then
      turn.damaged, busy = nil, true
      for _, call in pairs(turn.calls) do
        if call.damaged then endings.set_aside(call) end
      end
    end
    if turn.meta.waits and waits.settle(turn) then busy = true end
    if turn.hungry then
      turn.hungry, busy = nil, true
      if turn.meta.closing then commit.wind_up(turn) end
      commit.feed(turn)
    end
    if turn.rows and outcomes.collect(turn) then busy = true end
    if turn.meta.sessions and sessions.settle(turn) then busy = true end
  end
  local effects = work.effects
  if effects[1] then
    work.effects, busy = {}, true
    twins.review(effects)
  end
  while work.gates[1] do
    local gate = table.remove(work.gates, 1)
    work.gates[gate], busy = nil, true
    lines.pump(gate)
  end
  return busy
end

-- What a watcher is told: the turn's id, and its answers if it has them all and they are small.
function commit.news_of(turn)
  local meta, results, fields = turn.meta, {}, {}
  if not turn.answered or meta.size == 0 or meta.size > commit.INLINE_CALLS or meta.bytes > commit.INLINE_BYTES then
    return '["' .. turn.id .. '",null]'
  end
  for i = 1, meta.size do
    fields[i] = format('r%d', i - 1)
    results[#results + 1] = turn.fields[fields[i]]
  end
  if #results < meta.size then results = redis_call('HMGET', turn.key, unpack(fields)) end
  return '["' .. turn.id .. '",[' .. concat(results, ',') .. ']]'
end

-- A turn that has its answers may stay open for days, so it drops what served only those.
function commit.slim(meta)
  local left
  for inbox, wants in pairs(meta.watchers or {}) do
    if wants == 'events' then left = left or {} left[inbox] = wants end
  end
  meta.watchers, meta.revision, meta.pending = left, nil, nil
end

-- What many turns have in common is left in `lists`, for one command each.
function commit.write(turn, lists)
  local meta, watchers = turn.meta, turn.meta.watchers
  if turn.answered then
    if meta.deadline then append(lists, 'answered', 'd' .. turn.id) end
    if meta.chord then timers.arm('h' .. turn.id, now) end
    if meta.rootless then work.ended[#work.ended + 1] = encode({ { turn.id, meta.trace, meta.at, now - meta.at } }) end
  end
  if meta.secrets and meta.undone == (meta.resting or 0) then
    meta.secrets, turn.fields.secrets = nil, nil
    redis_call('HDEL', turn.key, 'secrets')
  end
  local retiring = meta.undone == 0 and not (meta.chord or meta.kept or meta.retired)
  if retiring then meta.retired = true end
  if meta.undone == 0 then meta.watchers = nil elseif turn.answered then commit.slim(meta) end
  local uncopied = meta.open == 0 and (retiring or turn.events[1] or turn.erased or next(turn.fields))
    and copies.note(meta)
  local fields, size = { 'meta', encode(meta) }, 2
  for field, value in pairs(turn.fields) do fields[size + 1], fields[size + 2], size = field, value, size + 2 end
  for place, call in pairs(turn.calls) do
    call.id, call.index, call.turn = nil, nil, nil
    if call.traced_here then call.traced_here = nil end
    fields[size + 1], fields[size + 2], size = 'c' .. place, encode(call), size + 2
  end
  in_bulk('HSET', turn.key, fields)
  in_bulk('RPUSH', P .. 'events:' .. turn.id, turn.events)
  if uncopied then
    if meta.retired and not retiring then copies.expire(turn.id) end
    append(lists, 'uncopied', '0', turn.id)
  elseif retiring then
    redis_call('PEXPIRE', turn.key, meta.keep)
    redis_call('PEXPIRE', P .. 'events:' .. turn.id, meta.keep)
  end
  if retiring then append(lists, 'retired', turn.id) end
  if turn.opened then append(lists, 'opened', '0', turn.id) end
  if turn.opened or turn.unfiled then append(lists, 'unfiled', turn.id) end
  if watchers and (turn.events[1] or turn.answered) then
    local told = commit.news_of(turn)
    for inbox, wants in pairs(watchers) do
      if turn.answered or wants == 'events' then news.notify(inbox, told) end
    end
  end
end

-- Returns [reply, milliseconds to the next timer, notices to log, ended calls that need a span].
function commit.run(reply)
  local busy, lists = true, {}
  while busy do busy = commit.follow_up() end
  for _, flush in ipairs(work.flushes) do flush() end
  for _, turn in ipairs(turns.loaded) do commit.write(turn, lists) end
  if lists.answered then in_bulk('ZREM', P .. 'timers', lists.answered) end
  if lists.opened then in_bulk('ZADD', P .. 'turns:open', lists.opened) end
  if lists.retired then in_bulk('ZREM', P .. 'turns:open', lists.retired) end
  if lists.uncopied then in_bulk('ZADD', copies.UNCOPIED, lists.uncopied) end
  if lists.unfiled then in_bulk('SADD', P .. 'index:unfiled', lists.unfiled) end
  -- A turn that closes alone comes from a Redis with time to spare, so its caller need not wait for the index.
  local closed = lists.retired
  local due = closed and (closed[2] or redis_call('SISMEMBER', P .. 'index:unfiled', closed[1]) == 0)
  if due then index.close(closed) end
  for name, by in pairs(work.counts) do
    if by ~= 0 and redis_call('HINCRBY', P .. 'counts', name, by) <= 0 then redis_call('HDEL', P .. 'counts', name) end
  end
  if request.untraced and work.ended[1] then
    -- The sender is an application that records no spans, so a worker's sweep picks them up.
    in_bulk('RPUSH', P .. 'spans', work.ended)
    redis_call('LTRIM', P .. 'spans', -2000, -1)
    redis_call('PEXPIRE', P .. 'spans', 30000)
    work.ended = {}
  end
  return '[' .. encode(reply) .. ',' .. (work.due and work.due - now or 'null') .. ','
    .. (work.notices[1] and encode(work.notices) or '[]') .. ',[' .. concat(work.ended, ',') .. ']]'
end

return commit
