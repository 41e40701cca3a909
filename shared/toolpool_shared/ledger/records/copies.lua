-- Which turns the history has yet to copy. Such a turn does not expire. `meta.changed` tells its editions apart.
local copies = { UNCOPIED = P .. 'history:uncopied', COPIED = P .. 'history:copied', ABANDONED = 216000 }
local EXPIRING = { P .. 'turn:', P .. 'events:' }
local wanted

-- For a turn that has all its answers, and has changed. Returns whether there is a history.
function copies.note(meta)
  if wanted == nil then wanted = redis_call('HEXISTS', STATE, 'history') == 1 end
  if wanted then meta.changed = math.max(now, (meta.changed or 0) + 1) end
  return wanted
end

-- Without a time, the turn no longer expires.
function copies.expire(batch, at)
  for _, prefix in ipairs(EXPIRING) do
    if at then redis_call('PEXPIREAT', prefix .. batch, at) else redis_call('PERSIST', prefix .. batch) end
  end
end

-- For a turn that is being dropped. If the history lacks it, the feed will say so.
function copies.forget(batch, meta)
  redis_call('ZREM', copies.COPIED, batch)
  if redis_call('ZREM', copies.UNCOPIED, batch) == 0 then return end
  copies.expire(batch, math.max(meta.changed + meta.keep, now + 1))
  work.count('dropped|uncopied', meta.size)
  redis_call('HINCRBY', STATE, 'gap_calls', meta.size)
  local span = redis_call('HMGET', STATE, 'gap_from', 'gap_to')
  local first, last = math.min(span[1] or meta.at, meta.at), math.max(span[2] or meta.at, meta.at)
  redis_call('HSET', STATE, 'gap_from', first, 'gap_to', last)
end

-- After a day of sweeps in which no worker has had a history, it has been switched off, and turns expire again.
function copies.review()
  if redis_call('HINCRBY', STATE, 'history_idle', 1) < copies.ABANDONED then return end
  local batches = redis_call('ZPOPMIN', copies.UNCOPIED, 1000)
  for i = 1, #batches, 2 do
    local meta = decode(redis_call('HGET', P .. 'turn:' .. batches[i], 'meta') or '{}')
    if meta.retired then copies.expire(batches[i], meta.changed + meta.keep) end
  end
  if #batches == 2000 then return end
  redis_call('HDEL', STATE, 'history', 'history_id', 'history_idle', 'history_error', 'history_scan', 'feed_copied')
  redis_call('UNLINK', copies.COPIED)
end

return copies
