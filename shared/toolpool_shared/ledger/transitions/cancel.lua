-- Cancels a turn, or one of its calls.
-- uses: calls
-- request: batch, index (optional)
-- reply: whether the turn exists
local turn = load_turn(request.batch)
if turn and request.index then
  local call = call_at(turn, request.index)
  if call and not call.refusal then abandon(call, 'cancelled') end
elseif turn and turn.meta.undone > 0 then
  close_turn(turn, 'cancelled')
end
return commit(turn ~= nil)
