-- Puts a chord's body on the user's own Celery queues, once.
-- request: batch, queues. Blob: the message. Or batch, hold: for so many milliseconds it is offered to nobody else
-- reply: whether it was still to be sent
local turn = turns.load(request.batch)
-- After a failover, the new master may lack answers that the old one had. It offers the chord again once it has them.
if not (turn and turn.meta.chord and turn.meta.open == 0) then return commit.run(false) end
if request.hold then
  timers.arm('h' .. turn.id, now + request.hold)
  return commit.run(true)
end
for _, queue in ipairs(request.queues) do redis_call('LPUSH', queue, ARGV[3]) end
turn.meta.chord = nil
redis_call('ZREM', timers.KEY, 'h' .. turn.id)
return commit.run(true)
