-- Signs a pool up for news of turns. Pools repeat it while they wait, since news can be lost.
-- uses: base
-- request: inbox, turns: [[batch, "answers" or "events"]]
-- reply: per turn {open: unanswered calls, events: how many there are}, or false if there is no such turn
local replies = {}
for i, watched in ipairs(request.turns) do
  local key, wants = P .. 'turn:' .. watched[1], watched[2]
  local stored = redis_call('HGET', key, 'meta')
  replies[i] = false
  if stored then
    local meta = decode(stored)
    local watchers = meta.watchers or {}
    if meta.undone > 0 and watchers[request.inbox] ~= wants and watchers[request.inbox] ~= 'events' then
      watchers[request.inbox], meta.watchers = wants, watchers
      redis_call('HSET', key, 'meta', encode(meta))
    end
    replies[i] = { open = meta.open, events = redis_call('LLEN', P .. 'events:' .. watched[1]) }
  end
end
return encode(replies)
