-- reply: false with no history, or {label, id, error, scanning, turns, changes: not yet copied, lag: in milliseconds}
local state = redis_call('HMGET', STATE, 'history', 'history_id', 'history_error', 'history_scan',
  'feed_copied', 'feed_count')
if not state[1] then return 'false' end
local oldest, first = now, redis_call('ZRANGE', copies.UNCOPIED, 0, 0)[1]
local readable, meta = pcall(decode, first and redis_call('HGET', P .. 'turn:' .. first, 'meta') or '{}')
if readable and meta.changed then oldest = math.min(oldest, meta.changed) end
local entry = redis_call('XRANGE', P .. 'changes', state[5] and '(' .. state[5] or '-', '+', 'COUNT', 1)[1]
local at, number = match(entry and entry[1] or '', '(%d+)%-(%d+)')
return encode({
  label = state[1], id = state[2] or nil, error = state[3] or nil, scanning = state[4] ~= false,
  turns = redis_call('ZCARD', copies.UNCOPIED), changes = number and math.max(state[6] - number + 1, 0) or 0,
  lag = now - math.min(oldest, tonumber(at) or now),
})
