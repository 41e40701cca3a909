-- Puts a chord's body on the user's own Celery queues, once.
-- uses: calls
-- request: batch, queues. Blob: the message
-- reply: whether this script sent it
local turn = load_turn(request.batch)
if not (turn and turn.meta.chord) then return commit(false) end
for _, queue in ipairs(request.queues) do redis_call('LPUSH', queue, ARGV[3]) end
turn.meta.chord = nil
redis_call('ZREM', TIMERS, 'h' .. turn.id)
return commit(true)
