-- The history has these editions, so the turns may expire. Those that nothing can change any more leave early.
-- request: id (of the database), turns: [`Mark` of history/copies.py], feed (how far that is copied)
if redis_call('HGET', STATE, 'history_id') ~= request.id then return commit.run(false) end
local copied, leaving = {}, {}
for _, turn in ipairs(request.turns) do
  local batch, edition, expires, leaves = unpack(turn)
  local meta = redis_call('HGET', P .. 'turn:' .. batch, 'meta') or ''
  local changed = number_after(meta, '"changed":')
  if changed == edition then
    if expires then copies.expire(batch, expires) end
    if leaves then append(leaving, 'due', leaves, batch) end
  elseif changed and edition == 0 then
    work.isolated(function() copies.forget(batch, decode(meta)) end, batch)
  end
  if not changed or changed == edition or edition == 0 then copied[#copied + 1] = batch end
end
in_bulk('ZREM', copies.UNCOPIED, copied)
in_bulk('ZADD', copies.COPIED, leaving.due or {})
if request.feed then redis_call('HSET', STATE, 'feed_copied', request.feed) end
return commit.run(true)
