-- The history has these editions, so the turns may expire. Those that nothing can change any more leave early.
-- request: id (of the database), turns: [[batch, edition or 0 if damaged, whether it is final]],
--   feed (how far that is copied), stay
if redis_call('HGET', STATE, 'history_id') ~= request.id then return commit.run(false) end
local copied, leaving = {}, {}
for _, turn in ipairs(request.turns) do
  local batch, edition, final = unpack(turn)
  local readable, meta = pcall(decode, redis_call('HGET', P .. 'turn:' .. batch, 'meta') or '{}')
  if not (readable and type(meta) == 'table' and meta.changed) then
    copied[#copied + 1] = batch
  elseif edition == 0 then
    copies.forget(batch, meta)
  elseif meta.changed == edition then
    copied[#copied + 1] = batch
    if meta.retired then copies.expire(batch, digits[meta.changed + meta.keep]) end
    if meta.retired and final and meta.keep > request.stay then
      append(leaving, 'due', digits[meta.changed + request.stay], batch)
    end
  end
end
in_bulk('ZREM', copies.UNCOPIED, copied)
in_bulk('ZADD', copies.COPIED, leaving.due or {})
if request.feed then redis_call('HSET', STATE, 'feed_copied', request.feed) end
return commit.run(true)
