-- Caps, rates and pauses. A gate is one limit for one `per` value: "c" or "r" and 12 digits name the limit,
-- "p" and a tool's name its pause. Parked calls of one tenant that need the same gates form a line. Lines, not
-- calls, wait on a gate, so a backlog moves from a full cap to a spent rate in one step.
local HELD, LINES = P .. 'held', P .. 'lines'
-- A pause is remembered past its end, so that newcomers line up behind the calls that waited it out.
local PAUSE_LINGERS = 5000
local held, held_changed, sizes, pauses = {}, {}, {}, {}
local touched, touched_list = {}, {}

local function kind_of(gate) return string.sub(gate, 1, 1) end
local function limit_of(gate) return kind_of(gate) == 'p' and gate or string.sub(gate, 1, 13) end
local function tenants_at(gate) return P .. 'gate:' .. gate end
local function lines_at(gate, tenant) return P .. 'gate:' .. gate .. ':' .. tenant end

local function touch(gate)
  if not touched[gate] then
    touched[gate] = true
    touched_list[#touched_list + 1] = gate
  end
end

-- Every {size, window} that a live worker declares for this limit. All of them hold, so the smallest does.
local function sizes_of(gate)
  local limit = limit_of(gate)
  if not sizes[limit] then
    local stored = redis_call('HGET', P .. 'sizes', limit)
    local found = stored and decode(stored) or {}
    for _, size in ipairs(request.sizes and request.sizes[limit] or {}) do found[#found + 1] = size end
    sizes[limit] = found
  end
  return sizes[limit]
end

local function held_at(gate)
  held[gate] = held[gate] or tonumber(redis_call('HGET', HELD, gate)) or 0
  return held[gate]
end

local function paused_until(tool)
  pauses[tool] = pauses[tool] or tonumber(redis_call('GET', P .. 'pause:' .. tool)) or 0
  return pauses[tool]
end

local function pause(tool, till)
  if till > math.max(now, paused_until(tool)) then
    pauses[tool] = till
    redis_call('SET', P .. 'pause:' .. tool, till, 'PXAT', till + PAUSE_LINGERS)
  end
end

-- nil if the gate has room; else the time when it will, or 0 if that depends on another call.
local function blocked(gate)
  if kind_of(gate) == 'p' then
    local till = paused_until(string.sub(gate, 2))
    return till > now and till or nil
  end
  local till
  for _, size in ipairs(sizes_of(gate)) do
    local free = size[1] - held_at(gate)
    if free <= 0 then return 0 end
    if size[2] > 0 then
      local start = redis_call('ZREVRANGE', P .. 'starts:' .. gate, free - 1, free - 1, 'WITHSCORES')[2]
      if start and start + size[2] > now then till = math.max(till or 0, start + size[2]) end
    end
  end
  return till
end

local function change_held(gate, by)
  held[gate] = math.max(held_at(gate) + by, 0)
  held_changed[gate] = true
  count('held|' .. limit_of(gate), by)
end

local function hold(call, gates)
  for _, gate in ipairs(gates) do
    if kind_of(gate) ~= 'p' then
      change_held(gate, 1)
      call.held = call.held or {}
      call.held[#call.held + 1] = gate
    end
  end
end

-- A rate counts a call as held until it is known to have started, and as a start from then on. The stamp is
-- never before the real start, so the window holds however late a worker gets round to the tool.
local function stamp_start(gate, attempt)
  local window = 0
  for _, size in ipairs(sizes_of(gate)) do window = math.max(window, size[2]) end
  local key = P .. 'starts:' .. gate
  redis_call('ZREMRANGEBYSCORE', key, '-inf', now - window)
  redis_call('ZADD', key, now + 1 + math.min(10, math.floor(window / 50)), attempt)
  redis_call('PEXPIRE', key, math.ceil(window) + 1000)
end

-- Gives back what a call or a stray holds. `attempt` is nil if the tool cannot have started.
local function release(holder, attempt, only_kind)
  local kept
  for _, gate in ipairs(holder.held or {}) do
    if only_kind and kind_of(gate) ~= only_kind then
      kept = kept or {}
      kept[#kept + 1] = gate
    else
      change_held(gate, -1)
      if attempt and kind_of(gate) == 'r' then stamp_start(gate, attempt) end
      touch(gate)
    end
  end
  holder.held = kept
end

local function parse_line(line)
  local gates = {}
  for part in string.gmatch(line, '[^,]+') do gates[#gates + 1] = part end
  return table.remove(gates, 1), gates
end

local function line_for(call, gates) return call.turn.meta.tenant .. ',' .. concat(gates, ',') end
local function next_ticket() return redis_call('INCR', P .. 'sequence') end

-- Puts a line at a gate, or corrects its place there. A tenant's lines are served oldest call first.
-- Returns false if the line is empty.
local function seat_line(line, gate, ticket)
  local tenant = string.match(line, '^[^,]*')
  local head = redis_call('ZRANGE', P .. 'line:' .. line, 0, 0, 'WITHSCORES')
  if not head[1] then return false end
  redis_call('ZADD', lines_at(gate, tenant), head[2], line)
  if ticket then
    redis_call('ZADD', tenants_at(gate), 'LT', ticket, tenant)
    redis_call('HSET', LINES, line, gate)
    touch(gate)
  end
  return true
end

local function unseat_line(line, gate)
  local tenant = string.match(line, '^[^,]*')
  redis_call('ZREM', lines_at(gate, tenant), line)
  if redis_call('EXISTS', lines_at(gate, tenant)) == 0 then redis_call('ZREM', tenants_at(gate), tenant) end
  redis_call('HDEL', LINES, line)
end

-- The first gate that is full, or that owes its room to a waiter with an earlier ticket.
local function refusing_gate(gates, ticket, except)
  for _, gate in ipairs(gates) do
    if gate ~= except then
      if blocked(gate) then return gate end
      local first = ticket > 0 and redis_call('ZRANGE', tenants_at(gate), 0, 0, 'WITHSCORES')[2]
      if first and tonumber(first) < ticket then return gate end
    end
  end
end

local function join_line(call, line, gate)
  local seated = redis_call('HGET', LINES, line)
  redis_call('ZADD', P .. 'line:' .. line, call.turn.meta.sequence + call.index, call.id)
  seat_line(line, seated or gate, not seated and next_ticket() or nil)
  count('waiting|' .. limit_of(seated or gate), 1)
  call.state, call.wait, call.line = 'parked', 'limit', line
end

local function leave_line(call, gate)
  local line = call.line
  gate = gate or redis_call('HGET', LINES, line)
  redis_call('ZREM', P .. 'line:' .. line, call.id)
  if not seat_line(line, gate) then unseat_line(line, gate) end
  count('waiting|' .. limit_of(gate), -1)
  call.line = nil
end

-- Hands a gate's room to its waiters, tenant by tenant. A woken call takes its slots here and now, so that no
-- newcomer gets them while its message is on the way.
local function pump(gate)
  while true do
    local first = redis_call('ZRANGE', tenants_at(gate), 0, 0, 'WITHSCORES')
    if not first[1] then return end
    local till = blocked(gate)
    if till then return till > 0 and arm('g' .. gate, till) end
    if budget <= 0 then return arm('g' .. gate, now) end
    budget = budget - 2
    local tenant, ticket = first[1], tonumber(first[2])
    local line = redis_call('ZRANGE', lines_at(gate, tenant), 0, 0)[1]
    local _, gates = parse_line(line)
    local other = refusing_gate(gates, ticket, gate)
    if other then
      local length = redis_call('ZCARD', P .. 'line:' .. line)
      unseat_line(line, gate)
      seat_line(line, other, ticket)
      count('waiting|' .. limit_of(gate), -length)
      count('waiting|' .. limit_of(other), length)
    else
      local id = redis_call('ZRANGE', P .. 'line:' .. line, 0, 0)[1]
      local call = load_call(id)
      leave_line(call or { id = id, line = line }, gate)
      redis_call('ZADD', tenants_at(gate), 'XX', next_ticket(), tenant)
      if call then
        disarm_call(call)
        hold(call, gates)
        call.wait = nil
      end
      if call and not (call.contract and paused_until(call.tool) <= now and inherit(call)) then
        call.woken = true
        -- If no worker comes for it, the slots go back.
        if call.held then arm_call(call, now + call.lease) end
        record(call, 'queued')
        send(call)
      end
    end
  end
end

local function flush_held()
  for gate in pairs(held_changed) do
    if held[gate] > 0 then redis_call('HSET', HELD, gate, held[gate]) else redis_call('HDEL', HELD, gate) end
  end
end
