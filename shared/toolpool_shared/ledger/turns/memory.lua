-- Keeps Redis within its `maxmemory` by dropping finished turns early. Where INFO is refused, all that is known is
-- whether Redis was over the limit as this script began: `request.full`.
local memory = {
  RELIEF_FROM = 0.8, RESULTS_UP_TO = 0.95, -- shares of the limit
  RESERVE = 2 * 2 ^ 20, -- what running calls may store beyond that, in all
  STEP = 2 ^ 20, -- freed on top, where what is freed can only be guessed
  FEW_TURNS = 100, MANY_TURNS = 10000, MOST_SPARED = 300, UNREAD_FOR = 5000, LARGE = 4096,
  RESULTS = P .. 'results', -- the keys that hold large results beyond their turns, by expiry
}
local used, most
local promised, dropped = 0, 0 -- bytes of results that `commit` has yet to write; turns

-- Returns the bytes in use and the limit: 0 if there is none, and nil if Redis does not tell.
function memory.measure()
  local info = redis.pcall('INFO', 'memory')
  local function field(name) return number_after(type(info) == 'string' and info or '', '\n' .. name .. ':') end
  most = field('maxmemory')
  -- Redis leaves the buffers of its append-only file and its replicas out of the limit too.
  used = most and field('used_memory') - (field('mem_not_counted_for_evict') or 0) + promised
  return used, most
end

function memory.is_limited()
  if request.full ~= nil then return request.full end
  if not most and redis_call('EXISTS', P .. 'note:unlimited') == 0 then
    memory.measure()
    -- With no limit set there is no need to ask on every turn.
    if (most or 0) == 0 then redis_call('SET', P .. 'note:unlimited', 1, 'PX', 20) end
  end
  return (most or 0) > 0
end

-- A finished turn's `meta`, how long ago it finished, and whether a pool has read it.
function memory.finished(batch)
  local stored = not turns.by_id[batch] and redis_call('HMGET', P .. 'turn:' .. batch, 'meta', 'read') or {}
  local readable, meta = pcall(decode, stored[1] or '{}')
  local left = readable and meta.retired and redis_call('PTTL', P .. 'turn:' .. batch)
  if left then return meta, left < 0 and meta.changed and now - meta.changed or meta.keep - left, stored[2] end
end

function memory.note_results(key, size)
  local left = redis_call('PTTL', key)
  if size <= memory.LARGE or left < 0 then return end
  redis_call('ZREMRANGEBYSCORE', memory.RESULTS, '-inf', now)
  redis_call('ZADD', memory.RESULTS, now + left, key)
  if redis_call('PTTL', memory.RESULTS) < left then redis_call('PEXPIRE', memory.RESULTS, left) end
end

-- The answers that keys replay stay where they are, until the turn would have expired. Returns their size.
function memory.delete(batch, meta)
  local key, kept, doomed, size, largest = P .. 'turn:' .. batch, {}, {}, 0, 0
  index.remove(batch)
  if meta.changed then copies.forget(batch, meta) end
  redis_call('DEL', P .. 'events:' .. batch)
  if not meta.keys then
    redis_call('DEL', key) -- UNLINK would free it only after this script has measured again.
    return 0
  end
  index.each_record(key, meta.size, function(record, place)
    if find(record, '"owner":true', 1, true) then kept['r' .. place], kept['l' .. place] = true, true end
  end)
  for _, field in ipairs(redis_call('HKEYS', key)) do
    local length = kept[field] and redis_call('HSTRLEN', key, field)
    if length then size, largest = size + length, math.max(largest, length) else doomed[#doomed + 1] = field end
  end
  redis_call('HSET', key, 'whose', turns.whose(turns.view(batch, meta)))
  in_bulk('HDEL', key, doomed)
  memory.note_results(key, largest)
  return size
end

-- Drops turns from the start of a sorted set of the index, until that many bytes are free. Returns how many are.
function memory.drop_from(list, wanted, at_most)
  local before, freed, spared = used, 0, 0
  while freed < wanted and dropped < at_most and spared < memory.MOST_SPARED do
    local oldest, dropped_before = redis_call('ZRANGE', list, spared, spared + 15), dropped
    for _, member in ipairs(oldest) do
      if freed >= wanted then break end
      local batch = sub(match(member, '%x+'), 1, 28)
      local meta, age, read = memory.finished(batch)
      -- Its caller may be about to read it.
      if meta and (read or age >= memory.UNREAD_FOR) then
        dropped, freed = dropped + 1, freed + (meta.bytes or 0) + 400 * (meta.size + 2) - memory.delete(batch, meta)
        work.count('dropped|turn', 1)
      else
        spared = spared + 1
      end
    end
    -- That was an estimate, which leaves arguments out.
    if most and dropped > dropped_before then freed = before - memory.measure() end
    if #oldest < 16 then break end
  end
  return freed
end

-- Returns whether `size` more bytes now stay within that share of the limit. Caches go first, then turns in the order
-- in which they would expire. After a change of retention those may all be new, so next come those that began first.
function memory.make_room(size, share, at_most)
  local wanted = most and used + size - most * share or size + memory.STEP
  if wanted <= 0 or (most and size >= most * share) then return wanted <= 0 end
  local caches = redis_call('ZPOPMIN', P .. 'caches', memory.FEW_TURNS)
  for i = 1, #caches, 2 do redis_call('UNLINK', caches[i]) end
  index.update()
  local freed = memory.drop_from(index.ENDS, wanted, at_most)
  freed = freed + memory.drop_from(index.KEY, wanted - freed, at_most)
  return freed >= (most and wanted or size + 1)
end

-- The last resort is the results that have outlived their turns. Their keys stay, so no effect runs again.
function memory.make_room_by_all_means(size, share)
  if memory.make_room(size, share, memory.MANY_TURNS) then return true end
  if audit.trim() and most then memory.measure() end
  for _ = 1, most and size < most * share and memory.FEW_TURNS or 0 do
    local oldest = used + size + memory.STEP > most * share and redis_call('ZPOPMIN', memory.RESULTS)[1]
    if not oldest then break end
    work.count('dropped|key_result', redis_call('DEL', oldest))
    memory.measure()
  end
  return most and used + size <= most * share
end

-- A small step, taken often, so that there is room before anything needs it. Returns whether more are due.
function memory.relieve()
  if memory.is_limited() then memory.make_room(0, memory.RELIEF_FROM, memory.FEW_TURNS) end
  return dropped >= memory.FEW_TURNS
end

-- Whether new turns may come, which they do up to that share of the limit.
function memory.admits(share)
  if not memory.is_limited() then return true end
  if most then memory.make_room(0, math.min(memory.RELIEF_FROM, share * 0.95), memory.FEW_TURNS) end
  return memory.make_room_by_all_means(0, share)
end

-- What to store in place of a result that does not fit, or nil if it does.
function memory.stand_in(call, body)
  if #body <= 1024 or not memory.is_limited() then return nil end
  local size, reserve = #body, P .. 'note:reserve'
  if memory.make_room_by_all_means(size, memory.RESULTS_UP_TO) then
    redis_call('DEL', reserve)
  elseif (tonumber(redis_call('GET', reserve)) or 0) + size <= memory.RESERVE then
    redis_call('INCRBY', reserve, size)
    redis_call('PEXPIRE', reserve, 600000)
  else
    work.count('dropped|result', 1)
    work.notice('result_dropped', call)
    local done = call.effect and ' took effect, so do not call it again,' or ' ran,'
    local text = call.tool .. done .. " but its result cannot be shown. The pool's Redis has no room for it."
    return encode({ text = text })
  end
  promised, used = promised + size, used and used + size
end

return memory
