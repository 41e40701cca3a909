"""Steps that take more than one request, between which the ledger changes."""

import json

from tests.ledger.rig import PREFIX
from toolpool_shared.ledger import turns
from toolpool_shared.ledger.upkeep.sweeper import Sweeper


def chorded(rig):
    turn = rig.submit(["read"], chord=True)
    chord = {"message": {}, "queues": ["bodies"], "immutable": True}
    rig.redis.hset(f"{PREFIX}turn:{turn.id}", "chord", json.dumps(chord))
    return turn


def test_a_chord_that_an_old_master_offered_waits_for_the_new_masters_answers(rig):
    turn = chorded(rig)
    running, send = rig.start(), rig.ledger.link.send
    rig.redis.zadd(f"{PREFIX}timers", {f"h{turn.id}": rig.now})

    async def answer_after_the_look(commands, **options):
        replies = await send(commands, **options)
        if running and commands[0][-1] == "chord":
            report = {"id": running[0].call.id, "token": running.pop().token, "outcome": "ok", "body": 3}
            await rig.ledger.change("finish", {"reports": [report]}, [b'{"value":1}'])
        return replies

    rig.ledger.link.send = answer_after_the_look
    sweeper = Sweeper(rig.ledger)
    rig.run(sweeper.sweep())
    assert rig.statuses(turn) == ["ok"] and not rig.redis.exists("bodies")
    rig.run(sweeper.sweep())
    assert rig.redis.llen("bodies") == 1


def test_a_body_that_was_built_on_an_old_master_is_not_sent_by_one_that_lacks_the_answers(rig):
    turn = chorded(rig)
    assert not rig.run(turns.hold_chord(rig.ledger, turn.id, 60))
    rig.run(turns.send_chord(rig.ledger, turn.id, ["bodies"], b"early"))
    rig.report(rig.start(), "ok")
    rig.sweep()
    assert rig.redis.lrange("bodies", 0, -1) == [turn.id]


def test_turns_stay_listed_while_the_index_is_refiled_in_pieces(rig):
    def update():
        return rig.run(rig.ledger.run("update_index", {}))

    made = [rig.submit(["read"] * 200) for _ in range(20)]
    for turn in made:
        rig.cancel(turn)
    rig.sweep()
    while not update():
        pass
    whole = rig.redis.zrange(f"{PREFIX}index", 0, -1)
    assert sum(member[0] == "*" for member in whole) == len(made)
    rig.redis.sadd(f"{PREFIX}index:unfiled", *(turn.id for turn in made))  # As a later result does.
    assert not update()
    assert rig.redis.scard(f"{PREFIX}index:unfiled") and rig.redis.zrange(f"{PREFIX}index", 0, -1) == whole
