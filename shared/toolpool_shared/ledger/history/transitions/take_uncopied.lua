-- A worker says that there is a history. One worker at a time is told what to copy, and lets copied turns go.
-- request: worker, lease, label, id (of the database, if it answers), error (why it does not)
-- reply: false if it is another's turn, or {now, small and large: batches, feed: how far that is copied, more}
local COPIER, MOST_TURNS, MOST_CALLS, MOST_BYTES = P .. 'history:copier', 500, 4000, 2 ^ 21
local SMALL = 200
redis_call('HSET', STATE, 'history', request.label, 'history_idle', 0)
if (redis_call('GET', COPIER) or request.worker) ~= request.worker then return commit.run(false) end
local reply, state = { now = now }, redis_call('HMGET', STATE, 'history_id', 'history_scan', 'feed_copied')

-- What had ended before this database was first used.
local function inherit(batch)
  local key = P .. 'turn:' .. batch
  local meta = decode(redis_call('HGET', key, 'meta') or '{}')
  if meta.open ~= 0 then return end
  local left = redis_call('PTTL', key)
  meta.changed, meta.inherited = meta.changed or left >= 0 and now + left - meta.keep or now, true
  redis_call('HSET', key, 'meta', encode(meta))
  redis_call('ZADD', copies.UNCOPIED, 0, batch)
  copies.expire(batch)
end

local function scan(after)
  reply.more = true
  if not index.update() then return end
  local cards = redis_call('ZRANGEBYLEX', index.KEY, '(*' .. after, '(+', 'LIMIT', 0, MOST_TURNS)
  local batches = redis_call('ZRANGEBYLEX', P .. 'turns:open', '(' .. after, '+', 'LIMIT', 0, MOST_TURNS)
  for _, card in ipairs(cards) do batches[#batches + 1] = sub(card, 2, 29) end
  table.sort(batches)
  for i = 1, math.min(#batches, MOST_TURNS) do work.isolated(inherit, batches[i]) end
  if #batches < MOST_TURNS then return redis_call('HDEL', STATE, 'history_scan') end
  redis_call('HSET', STATE, 'history_scan', batches[MOST_TURNS] .. '~')
end

local due = redis_call('ZRANGEBYSCORE', copies.COPIED, '-inf', now, 'LIMIT', 0, 100)
for _, batch in ipairs(due) do
  if work.budget <= 0 then break end
  local meta = not redis_call('ZSCORE', copies.UNCOPIED, batch) and memory.finished(batch)
  if meta then work.isolated(memory.delete, batch, meta) end
  redis_call('ZREM', copies.COPIED, batch)
end
reply.more = #due == 100 or work.budget <= 0

if not request.id then
  if request.error then redis_call('HSET', STATE, 'history_error', request.error) end
  redis_call('DEL', COPIER)
  return commit.run(false)
end
redis_call('SET', COPIER, request.worker, 'PX', request.lease)
redis_call('HDEL', STATE, 'history_error')
if state[1] ~= request.id then
  redis_call('HSET', STATE, 'history_id', request.id, 'history_scan', '')
  redis_call('HDEL', STATE, 'feed_copied')
  redis_call('UNLINK', copies.COPIED)
  state = { request.id, '' }
end
if state[2] then scan(state[2]) end

local size, bytes = 0, 0
for place, batch in ipairs(redis_call('ZRANGE', copies.UNCOPIED, 0, MOST_TURNS - 1)) do
  local meta = redis_call('HGET', P .. 'turn:' .. batch, 'meta') or ''
  local count, weight = number_after(meta, '"size":') or 0, number_after(meta, '"bytes":') or 0
  size, bytes = size + count, bytes + weight
  append(reply, count <= SMALL and weight <= MOST_BYTES and 'small' or 'large', batch)
  if place == MOST_TURNS or size >= MOST_CALLS or bytes >= MOST_BYTES then
    reply.more = true
    break
  end
end

local gap = redis_call('HMGET', STATE, 'gap_calls', 'gap_from', 'gap_to')
if gap[1] then
  audit.add('history_gap', { detail = { calls = tonumber(gap[1]), since = gap[2] / 1000, ['until'] = gap[3] / 1000 } })
  redis_call('HDEL', STATE, 'gap_calls', 'gap_from', 'gap_to')
end
reply.feed = state[3] or nil
return commit.run(reply)
