"""A `Caller` with a tenant acts within that tenant, or is refused."""

from functools import partial

import pytest

from tests.support.cluster import until
from toolpool import Caller, NotAllowed, NotFound, UsageError

TOOLS = """
@tool(concurrency=Limit(8, per="caller.tenant"), max_result=100)
def look() -> str:
    return "x" * 300

@tool(concurrency=8)
def shared(): ...

@tool(approval=True)
def ask(): ...

@tool(effect=True)
def shaky(): raise OSError

@tool
def refuse(): raise ToolError("No.")

@tool
def wait(): return Later()
"""
ANN, STAFF = Caller("acme", "ann"), Caller("acme", "sam", roles=["toolpool:all-tenants"])


def overrides(pool):
    return [(one.tenant, one.by) for limit in pool.status().limits for one in limit.overrides]


def test_a_purge_stays_within_the_tenant(pool):
    for tenant in ("acme", "globex", None):
        pool.call("look", caller=Caller(tenant, "u"), turn="purged")
    with pytest.raises(NotFound):
        pool.purge(older_than=0, tenant="globex", by=ANN)
    until(lambda: pool.purge(older_than=0, by=ANN))
    assert [call.tenant for call in pool.calls(turn="purged")] == ["globex", None]


def test_a_limit_is_set_and_reset_for_the_own_tenant_alone(pool):
    pool.set_limit("look", 2, tenant="globex", by=STAFF)
    pool.set_limit("shared", 2, by=STAFF)
    with pytest.raises(NotFound):
        pool.set_limit("look", 1, tenant="globex", by=ANN)
    with pytest.raises(UsageError, match="All tenants share"):
        pool.set_limit("shared", 1, by=ANN)
    pool.set_limit("look", 1, by=ANN)
    assert set(overrides(pool)) == {("acme", "ann"), ("globex", "sam"), (None, "sam")}
    for name in ("look", "shared"):
        pool.set_limit(name, None, by=ANN)
    assert set(overrides(pool)) == {("globex", "sam"), (None, "sam")}


def test_what_affects_every_tenant_takes_the_role(pool):
    def roll_out(tool, by):
        pool._runner.call(pool._runner.operator.roll_out(tool, {}, by=by))

    for act in (pool.pause, pool.resume, roll_out):
        before = pool.changes(limit=1000)
        with pytest.raises(NotAllowed, match="toolpool:all-tenants"):
            act("look", by=ANN)
        assert pool.changes(limit=1000) == before
        act("look", by=STAFF)


def test_a_caller_with_no_user_cannot_read_on_for_one_with_other_secrets(pool):
    owner, other = Caller(secrets={"token": "first"}), Caller(secrets={"token": "second"})
    cut = pool.call("look", caller=owner)
    read = [pool.call("read_result", {"id": cut.id}, caller=one).status for one in (owner, Caller(), other)]
    assert read == ["ok", "error", "error"]


def test_no_action_on_an_id_reaches_another_tenants_call(pool):
    turn = [{"name": name} for name in ("ask", "shaky", "refuse", "wait")]
    asked, unknown, failed, waiting = pool.run(turn, caller=Caller("globex", "u"), on_approval="pending")
    before = pool.calls(tenant="globex")
    for act in (
        partial(pool.approve, asked.id),
        partial(pool.deny, asked.id),
        partial(pool.cancel, asked.id),
        partial(pool.resolve, unknown.id, happened=True),
        partial(pool.retry, failed.id),
        partial(pool.complete, waiting.id, "done"),
    ):
        with pytest.raises(NotFound):
            act(by=ANN)
    assert pool.calls(tenant="globex") == before
