-- Looks at the objects that are due, and puts each off until its next look.
-- request: lease, rest, paths (to look at instead)
-- reply: {loose: those that nothing in Redis points to, history: whether rows may, more}
local PIECE = 50

-- Returns how long to leave it alone, if this call has it or may yet.
local function held_for(path, id)
  local batch, place = split_id(id)
  local stored = redis_call('HMGET', P .. 'turn:' .. batch, 'c' .. place, 'r' .. place, 'l' .. place)
  stored[4] = redis_call('GET', P .. 'result:' .. id)
  for i = 2, 4 do
    if stored[i] and find(stored[i], path, 1, true) then return request.rest end
  end
  if stored[1] and not find(stored[1], '"state":"done"', 1, true) then return request.lease end
end

local reply = { history = redis_call('HEXISTS', STATE, 'history') == 1 }
local due = request.paths or redis_call('ZRANGEBYSCORE', objects.KEY, '-inf', now, 'LIMIT', 0, PIECE)
for _, path in ipairs(due) do
  local holders, rest = P .. 'object:' .. path, nil
  for _, id in ipairs(redis_call('SRANDMEMBER', holders, PIECE)) do
    rest = rest or held_for(path, id)
    if not rest then redis_call('SREM', holders, id) end
  end
  rest = rest or redis_call('EXISTS', holders) == 1 and 0
  if not rest then append(reply, 'loose', path) end
  redis_call('ZADD', objects.KEY, now + (rest or request.rest), path)
end
reply.more = #due == PIECE
return encode(reply)
