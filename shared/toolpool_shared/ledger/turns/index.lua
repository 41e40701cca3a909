-- Finds turns by tenant, name, tool and status. `commit` files turns as they close. Of others it only says that
-- they have changed, and the sweep or the next listing files them. The index holds `<term><batch>` for each term. A
-- closed turn also has a card, `*<batch><its terms>`, by which they are removed once it has expired. An open one is in
-- `turns:open` instead.
local index = { KEY = P .. 'index', ENDS = P .. 'index:ends', UNFILED = P .. 'index:unfiled', PIECE = 100, TERM = 10 }
local hashed = {}

-- listing.py spells terms the same way.
function index.term(text)
  hashed[text] = hashed[text] or sub(redis.sha1hex(text), 1, index.TERM)
  return hashed[text]
end

-- Decoding each record would take several times as long.
function index.text_field(record, opening)
  local _, last = find(record, opening, 1, true)
  return last and sub(record, last + 1, (find(record, '"', last + 1, true) or 0) - 1) or ''
end

function index.each_record(key, size, act)
  for first = 0, size - 1, 1000 do
    local fields = {}
    for i = first, math.min(first + 999, size - 1) do fields[#fields + 1] = format('c%d', i) end
    for i, record in ipairs(redis_call('HMGET', key, unpack(fields))) do act(record or '', first + i - 1) end
  end
  work.budget = work.budget - math.floor(size / 10)
end

-- A turn's statuses count once it has closed.
function index.terms_of(turn)
  local head, closed, unseen = turns.head(turn), turn.meta.retired, turn.meta.size
  local terms, last_tool, last_status = { [head.tenant and 'tenant ' .. head.tenant or 'no tenant'] = true }, nil, nil
  if head.turn then terms['turn ' .. head.turn] = true end
  if head.parent then terms['parent ' .. head.parent] = true end
  local function add(tool, status)
    if tool == last_tool and status == last_status then return end
    terms['tool ' .. tool], last_tool, last_status = true, tool, status
    if status then terms['status ' .. status] = true end
    if status and status ~= 'ok' then terms['status ' .. status .. ' ' .. tool] = true end
  end
  for _, call in pairs(turn.calls) do
    add(call.tool or '', closed and call.answer)
    unseen = unseen - 1
  end
  index.each_record(turn.key, unseen > 0 and turn.meta.size or 0, function(record)
    add(index.text_field(record, '"tool":"'), closed and index.text_field(record, '"answer":"'))
  end)
  return terms
end

-- A program's step that is made again, after it has expired, can have a second card.
function index.remove(batch)
  for _, card in ipairs(redis_call('ZRANGEBYLEX', index.KEY, '[*' .. batch, '(*' .. batch .. '~')) do
    local members = { card }
    for at = #batch + 2, #card, index.TERM do members[#members + 1] = sub(card, at, at + index.TERM - 1) .. batch end
    in_bulk('ZREM', index.KEY, members)
    redis_call('ZREM', index.ENDS, batch)
  end
end

-- Adds the members for `index.KEY` and `index.ENDS` to those lists. `life` is how long a closed turn has left.
function index.file(batch, turn, life, members, ends)
  local card, size = '*' .. batch, #members
  for text in pairs(index.terms_of(turn)) do
    local term = index.term(text)
    card, members[size + 1], members[size + 2], size = card .. term, '0', term .. batch, size + 2
  end
  if not turn.meta.retired then return end
  members[size + 1], members[size + 2] = '0', card
  ends[#ends + 1], ends[#ends + 2] = now + life + 1, batch
end

local function refile(batch, members, ends)
  local key = P .. 'turn:' .. batch
  local stored, left = redis_call('HGET', key, 'meta'), redis_call('PTTL', key)
  index.remove(batch)
  local meta = stored and decode(stored)
  if meta then index.file(batch, turns.view(batch, meta), left < 0 and meta.keep or left, members, ends) end
end

function index.close(batches)
  local members, ends = {}, {}
  for _, batch in ipairs(batches) do
    work.isolated(index.file, batch, turns.by_id[batch], turns.by_id[batch].meta.keep, members, ends)
  end
  in_bulk('SREM', index.UNFILED, batches)
  in_bulk('ZADD', index.KEY, members)
  in_bulk('ZADD', index.ENDS, ends)
end

function index.reopen(turn)
  local members = {}
  index.remove(turn.id)
  index.file(turn.id, turn, nil, members)
  in_bulk('ZADD', index.KEY, members)
end

-- Does one piece of the work. Returns whether the index is now complete.
function index.update(most)
  most = most or index.PIECE
  local batches, members, ends, left = redis_call('SPOP', index.UNFILED, most), {}, {}, {}
  local changed, expired = #batches, redis_call('ZRANGEBYSCORE', index.ENDS, '-inf', now, 'LIMIT', 0, 2 * most)
  in_bulk('ZREM', index.ENDS, expired)
  for i, batch in ipairs(expired) do batches[changed + i] = batch end
  for _, batch in ipairs(batches) do
    if work.budget > 0 then work.isolated(refile, batch, members, ends) else left[#left + 1] = batch end
  end
  in_bulk('ZADD', index.KEY, members)
  in_bulk('ZADD', index.ENDS, ends)
  in_bulk('SADD', index.UNFILED, left)
  return changed < most and #expired < 2 * most and not left[1]
end

return index
