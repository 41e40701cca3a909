-- Cancels a turn, or one of its calls.
-- uses: calls
-- request: batch, index (optional), gently (calls that have started are left to finish)
-- reply: whether the turn exists
local turn = load_turn(request.batch)
if turn and request.index then
  local call = call_at(turn, request.index)
  if call and not call.refusal then abandon(call, 'cancelled') end
elseif turn and turn.meta.undone > 0 and not (request.gently and turn.meta.closing == 'cancelled') then
  close_turn(turn, 'cancelled')
  turn.meta.gently = request.gently
end
return commit(turn ~= nil)
