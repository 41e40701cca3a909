-- Celery messages. Each party has a queue of its own for each route. `sent:<route>` lists the calls that wait for their
-- message; any other message is stale, and dropped. `ready:<crew>:<party>` holds the routes that may have some.
local queues = { outgoing = {} }
local NAMESPACE = match(P, '[%w_.-]+')
local OPENING, LARGE = '{"headers":{"id":"', '{"headers":{"large":true,"id":"'

function queues.key(route, party) return P .. 'queue:' .. route .. ':' .. party end

function queues.ready(crew, party) return P .. 'ready:' .. crew .. ':' .. party end

-- A session's calls take a route of its worker's own, `<worker>@<lane>@<route>`, whose crew is `<worker>@<lane>`.
function queues.host_of(route) return match(route, '^([^@]+)@') end

function queues.shared_route(route) return match(route, '[^@]*$') end

-- A protocol 2 task message is the call's id between two parts. Its delivery tag is when it was sent, which tells the
-- sweep how far the queue has come.
local function ending(route, stamp)
  return '","lang":"py","task":"toolpool.call"},"properties":{"delivery_tag":"' .. stamp
    .. '","delivery_info":{"routing_key":"' .. NAMESPACE .. ':queue:' .. route
    .. '"}},"content-type":"application/json","content-encoding":"utf-8","body":"[[],{},{}]"}'
end

local function message_of(call, rest) return (call.large and LARGE or OPENING) .. call.id .. rest end

-- The call's id, and whether its arguments are large.
function queues.read(message)
  local large = sub(message, 1, #OPENING) ~= OPENING
  local from = #(large and LARGE or OPENING) + 1
  return sub(message, from, (find(message, '"', from, true) or 0) - 1), large
end

-- When the oldest message in a queue was sent.
function queues.oldest(route, party)
  local message = redis_call('LINDEX', queues.key(route, party), -1)
  return message and (tonumber(match(message, '"delivery_tag":"(%d+)"')) or 0) or math.huge
end

function queues.send(call)
  call.state = 'queued'
  if call.wait then call.wait = nil end
  queues.outgoing[#queues.outgoing + 1] = call
end

function queues.tell(crew, route, party)
  if redis_call('SADD', queues.ready(crew, party), route) == 1 then
    redis_call('ZADD', P .. 'rota:' .. crew, 'NX', rota.ticket(party), party)
  end
  news.ring(crew)
end

-- Tells the route's crews that this party has messages.
function queues.announce(route, party)
  local known = catalogue.get('route', route)
  for _, crew in ipairs(known and known.crews or { match(route, '^(.*)@') }) do queues.tell(crew, route, party) end
end

function queues.forget_crew(crew)
  local key = P .. 'rota:' .. crew
  for _, party in ipairs(redis_call('ZRANGE', key, 0, -1)) do redis_call('DEL', queues.ready(crew, party)) end
  redis_call('DEL', key)
end

-- A call that holds slots jumps its queue, or they would stand idle behind calls that can only park. So does a child,
-- or a backlog of parents would all be started before any could end.
local function jumps(call) return call.held or call.turn.meta.parent end

function queues.push(route, party, list)
  local sent, messages, ahead, stamp = {}, {}, {}, digits[now]
  local rest, size = ending(route, stamp), #list
  for i = 1, size do
    -- Last first: Redis searches a small sorted set from its start for each one's place.
    sent[2 * i - 1], sent[2 * i] = stamp, list[size + 1 - i].id
    if not jumps(list[i]) then messages[#messages + 1] = message_of(list[i], rest) end
  end
  if #messages < size then
    rest = ending(route, '0')
    for i = size, 1, -1 do
      if jumps(list[i]) then ahead[#ahead + 1] = message_of(list[i], rest) end
    end
    in_bulk('RPUSH', queues.key(route, party), ahead)
  end
  in_bulk('LPUSH', queues.key(route, party), messages)
  in_bulk('ZADD', P .. 'sent:' .. route, sent)
  if redis_call('SADD', P .. 'parties:' .. route, party) == 1 then redis_call('SADD', P .. 'routes', route) end
  queues.announce(route, party)
end

function queues.flush()
  local by_route = {}
  for _, call in ipairs(queues.outgoing) do
    if call.state == 'queued' then
      by_route[call.route] = by_route[call.route] or {}
      append(by_route[call.route], call.turn.meta.party, call)
    end
  end
  for route, by_party in pairs(by_route) do
    for party, list in pairs(by_party) do queues.push(route, party, list) end
  end
end

work.at_commit(queues.flush)

return queues
