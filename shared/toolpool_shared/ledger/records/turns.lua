-- Turns are read once per script, changed in memory, and written once by `commit`. model/stored.py has their fields.
local turns = { loaded = {}, by_id = {} }

-- One that is only to be read.
function turns.view(batch, meta)
  return { id = batch, key = P .. 'turn:' .. batch, meta = meta, calls = {}, fields = {}, events = {} }
end

function turns.adopt(batch, meta)
  local turn = turns.view(batch, meta)
  turns.by_id[batch] = turn
  turns.loaded[#turns.loaded + 1] = turn
  return turn
end

-- `stored` is its `meta`, if that has just been read. A turn that is damaged is left as it is.
function turns.load(batch, stored)
  if turns.by_id[batch] == nil then
    stored = stored or redis_call('HGET', P .. 'turn:' .. batch, 'meta')
    local readable, meta = pcall(decode, stored or '0')
    turns.by_id[batch] = readable and type(meta) == 'table' and meta.size ~= nil and turns.adopt(batch, meta)
    if stored and not turns.by_id[batch] then work.warn('turn_unreadable', batch) end
  end
  return turns.by_id[batch] or nil
end

-- Takes that many numbers of the sequence which orders calls and parties. Returns the last.
function turns.sequence(count) return redis_call('HINCRBY', STATE, 'sequence', count) end

-- A damaged turn's is empty, and its calls can still end.
function turns.head(turn)
  if not turn.head then
    local readable, head = pcall(decode, turn.fields.head or redis_call('HGET', turn.key, 'head'))
    turn.head = readable and type(head) == 'table' and head or {}
  end
  return turn.head
end

-- Hashes of its tenant and user, by which an erasure finds the results that outlast a turn.
function turns.whose(turn)
  local user = turns.head(turn).user
  return turn.meta.tenant .. ' ' .. (user and redis.sha1hex(user) or '')
end

function turns.emit(turn, event) turn.events[#turn.events + 1] = event end

-- Has `commit` end its calls, as `cancelled` or `timeout`.
function turns.close(turn, why)
  if turn.meta.closing ~= 'cancelled' then turn.meta.closing = why end
  turn.meta.cursor, turn.hungry = 0, true
end

return turns
