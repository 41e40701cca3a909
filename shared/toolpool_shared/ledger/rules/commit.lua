-- Ends every script that changes calls: does the work that the changes set off, then writes them.
local INLINE_CALLS, INLINE_BYTES = 500, 262144

local function enter_window(call)
  local meta = call.turn.meta
  if meta.width then call.in_window, meta.busy = true, meta.busy + 1 end
  send(call)
end

-- Releases a turn's calls to their queues, as far as `max_parallel` and this script's budget allow.
local function feed(turn)
  local meta = turn.meta
  while meta.again and meta.again[1] and meta.busy < meta.width do
    if budget <= 0 then return arm('f' .. turn.id, now) end
    budget = budget - 1
    local call = call_at(turn, table.remove(meta.again, 1))
    if call.wait == 'turn' then enter_window(call) end
  end
  while meta.fed < meta.size and not meta.closing do
    if budget <= 0 then return arm('f' .. turn.id, now) end
    local call = call_at(turn, meta.fed)
    if call.refusal then
      close(call, { status = call.refusal, why = 'refused' })
    elseif meta.width and meta.busy >= meta.width then
      return
    elseif call.state ~= 'done' then
      if meta.width and meta.fed >= meta.width then record(call, 'queued', 'max_parallel') end
      enter_window(call)
    end
    meta.fed, budget = meta.fed + 1, budget - 1
  end
end

local function wind_up(turn)
  local meta = turn.meta
  while meta.cursor < meta.size do
    if budget <= 0 then return arm('f' .. turn.id, now) end
    local call = call_at(turn, meta.cursor)
    local status = too_late(call)
    local spared = meta.gently and (call.state == 'running' or call.wait == 'key' or call.reconciling)
    if spared then status = meta.deadline and meta.deadline <= now and call.answer ~= 'pending' and 'timeout' end
    if status then abandon(call, status) end
    meta.cursor, budget = meta.cursor + 1, budget - 1
  end
end

local function close_turn(turn, why)
  if turn.meta.closing ~= 'cancelled' then turn.meta.closing = why end
  turn.meta.cursor, turn.hungry = 0, true
end

local function follow_up()
  local busy = true
  while busy do
    busy = false
    for _, turn in ipairs(turn_list) do
      if turn.hungry then
        turn.hungry, busy = nil, true
        if turn.meta.closing then wind_up(turn) end
        feed(turn)
      end
    end
    local name, last = next(keys_to_drain)
    while name do
      keys_to_drain[name], busy = nil, true
      drain_key(name, last)
      name, last = next(keys_to_drain)
    end
    while touched_list[1] do
      local gate = table.remove(touched_list, 1)
      touched[gate], busy = nil, true
      pump(gate)
    end
  end
end

local function tell_watchers(turn)
  local meta, answers = turn.meta, 'null'
  if turn.answered and meta.size > 0 and meta.size <= INLINE_CALLS and meta.bytes <= INLINE_BYTES then
    local fields = {}
    for i = 1, meta.size do fields[i] = 'r' .. (i - 1) end
    answers = '[' .. concat(redis_call('HMGET', turn.key, unpack(fields)), ',') .. ']'
  end
  for inbox, wants in pairs(turn.watchers) do
    if turn.answered or wants == 'events' then notify(inbox, '["' .. turn.id .. '",' .. answers .. ']') end
  end
end

local function retire(turn)
  local keep, closed = turn.meta.keep, P .. 'turns:closed'
  redis_call('PEXPIRE', turn.key, keep)
  redis_call('PEXPIRE', P .. 'events:' .. turn.id, keep)
  redis_call('ZREM', P .. 'turns:open', turn.id)
  redis_call('ZADD', closed, 0, turn.id)
  if redis_call('PTTL', closed) < keep then redis_call('PEXPIRE', closed, keep) end
end

local function write_turn(turn)
  local meta, fields = turn.meta, {}
  turn.watchers = meta.watchers
  if turn.answered then
    if meta.deadline then redis_call('ZREM', TIMERS, 'd' .. turn.id) end
    if meta.chord then arm('h' .. turn.id, now) end
    if meta.rootless then ended[#ended + 1] = encode({ { turn.id, meta.trace, meta.at, now - meta.at } }) end
  end
  if meta.secrets and meta.undone == (meta.resting or 0) then
    meta.secrets, turn.fields.secrets = nil, nil
    redis_call('HDEL', turn.key, 'secrets')
  end
  local retiring = meta.undone == 0 and not meta.chord and not meta.retired
  if retiring then meta.retired = true end
  if meta.undone == 0 then meta.watchers = nil end
  for index, call in pairs(turn.calls) do
    call.id, call.index, call.turn, call.traced_here = nil
    turn.fields['c' .. index] = encode(call)
  end
  turn.fields.meta = encode(meta)
  for field, value in pairs(turn.fields) do
    fields[#fields + 1] = field
    fields[#fields + 1] = value
  end
  redis_call('HSET', turn.key, unpack(fields))
  if turn.events[1] then redis_call('RPUSH', P .. 'events:' .. turn.id, unpack(turn.events)) end
  if turn.watchers and (turn.events[1] or turn.answered) then tell_watchers(turn) end
  if retiring then retire(turn) end
end

-- Returns [reply, milliseconds to the next timer, notices to log, ended calls that need a span].
local function commit(reply)
  follow_up()
  flush_messages()
  flush_held()
  for _, turn in ipairs(turn_list) do write_turn(turn) end
  for name, by in pairs(counts) do
    if by ~= 0 and redis_call('HINCRBY', COUNTS, name, by) <= 0 then redis_call('HDEL', COUNTS, name) end
  end
  if request.untraced and ended[1] then
    -- The sender is an application that records no spans, so a worker's sweep picks them up.
    redis_call('RPUSH', P .. 'spans', unpack(ended))
    redis_call('LTRIM', P .. 'spans', -2000, -1)
    redis_call('PEXPIRE', P .. 'spans', 30000)
    ended = {}
  end
  return '[' .. encode(reply) .. ',' .. (due and due - now or 'null') .. ','
    .. (notices[1] and encode(notices) or '[]') .. ',[' .. concat(ended, ',') .. ']]'
end
