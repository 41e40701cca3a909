-- Adds the cluster's totals to a bounded series, for charts. Every worker offers one, and a period's first counts.
-- request: every, keep (milliseconds)
-- reply: {}
local KEY, SOME = P .. 'samples', 20
local stored = redis_call('LINDEX', KEY, -1)
local last = stored and decode(stored).at or 0
if math.floor(last / request.every) == math.floor(now / request.every) then return '{}' end

local sample, totals = { at = now, backlog = 0, ended = {} }, redis_call('HGETALL', P .. 'counts')
for i = 1, #totals, 2 do
  local status = match(totals[i], '^calls|.*|(.*)$')
  if status then sample.ended[status] = (sample.ended[status] or 0) + totals[i + 1] end
  if totals[i] == 'backlog' then sample.backlog = tonumber(totals[i + 1]) end
end

-- A call's history holds its wait, so a few of those that have started since the last sample cost calls nothing.
local waited, seen = {}, {}
local function note(call)
  if not call or seen[call.id] then return end
  seen[call.id] = true
  local since = 0
  for _, line in ipairs(call.history or {}) do
    local at, kind = match(line, '^(%S+) (%S+)')
    if kind == 'approved' then since = at end -- The time that a person took is not the pool's.
    if kind == 'started' then
      if call.turn.meta.at + at > last then waited[#waited + 1] = at - since end
      return
    end
  end
end

local function note_turn(batch)
  local turn = turns.load(batch)
  if not turn then return end
  for _, place in ipairs({ 0, math.floor(turn.meta.size / 2), turn.meta.size - 1 }) do note(calls.at(turn, place)) end
end

-- Running calls show a backlog, and the newest finished turns show the calls too quick to be caught running.
for _, attempt in ipairs(redis_call('ZRANDMEMBER', LEASES, SOME)) do
  pcall(function() note(calls.load(match(attempt, '^%S+'))) end)
end
for _, batch in ipairs(redis_call('ZRANGE', index.ENDS, -SOME, -1)) do pcall(note_turn, batch) end
for _, batch in ipairs(redis_call('SRANDMEMBER', index.UNFILED, SOME)) do pcall(note_turn, batch) end
table.sort(waited)
sample.typical_wait, sample.longest_wait = waited[math.ceil(#waited / 2)], waited[#waited]

redis_call('RPUSH', KEY, encode(sample))
redis_call('LTRIM', KEY, -request.keep / request.every - 1, -1)
redis_call('PEXPIRE', KEY, request.keep)
return '{}'
