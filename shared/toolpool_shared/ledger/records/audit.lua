-- The feed of changes: a stream, written by the script that makes the change. An entry's id is its time and its
-- number, and the numbers have no holes, so a reader can tell how many it has missed.
local audit = { DEFAULT_MOST = '100000' }
local FEED, entries, shown = P .. 'changes', {}, {}

-- `about` may hold `by`, `tenant`, `tool`, `call_id` and `detail`. `arguments` is JSON text that Python has masked.
function audit.add(kind, about, arguments)
  about.kind = kind
  entries[#entries + 1] = encode(about)
  shown[#entries] = arguments or ''
end

function audit.of_call(kind, call, by, detail)
  local caller = turns.head(call.turn)
  detail = detail or {}
  if caller.user then detail.user = caller.user end
  if caller.turn then detail.turn = caller.turn end
  audit.add(kind, { by = by, tenant = caller.tenant, tool = call.tool, call_id = call.id, detail = detail }, call.noted)
end

-- For an effect, or a call that has asked for approval.
function audit.ended(call, verdict)
  if call.started and call.attempts then
    local detail = { status = verdict.status, why = verdict.why, attempts = call.attempts }
    audit.of_call('effect_ended', call, call.approved and call.by, detail)
  elseif verdict.why == 'approval_expired' or verdict.why == 'unapproved' then
    audit.of_call('approval_lapsed', call, nil, { status = verdict.status })
  end
end

function audit.flush()
  if not entries[1] then return end
  local state = redis_call('HMGET', STATE, 'feed_at', 'feed_count', 'feed_most', 'history', 'feed_copied')
  local at, count = math.max(now, tonumber(state[1]) or 0), tonumber(state[2]) or 0
  local most = state[3] or audit.DEFAULT_MOST
  -- What a history has yet to copy stays, unless memory is short.
  if state[4] then most = format('%d', math.max(most, count + #entries - match(state[5] or '0', '%d+$'))) end
  for i, entry in ipairs(entries) do
    local id = digits[at] .. format('-%d', count + i)
    -- A feed that someone has tampered with must not cost a call its result.
    redis.pcall('XADD', FEED, id, 'c', entry, 'a', shown[i])
  end
  redis.pcall('XTRIM', FEED, 'MAXLEN', '~', most)
  redis_call('HSET', STATE, 'feed_at', at, 'feed_count', count + #entries)
end

-- Returns whether the feed was beyond its bound.
function audit.trim()
  local most = redis_call('HGET', STATE, 'feed_most') or audit.DEFAULT_MOST
  return (tonumber(redis.pcall('XTRIM', FEED, 'MAXLEN', '~', most)) or 0) > 0
end

work.at_commit(audit.flush)

return audit
