"""Who may do what: every route and page, for each role and for other tenants."""

import pytest

import toolpool.web
from tests.web.service import EVERY_ROLE, identify, send_form, token, unique, waiting
from tests.web.service import TOOLS as SERVED
from toolpool import Caller

TOOLS = SERVED + '\n@tool(effect=True, undo="echo")\nasync def post(text: str) -> None: ...\n'
TOOLS += "\n@tool\nasync def wait(text: str):\n    return Later()\n"
SETTINGS = {"history": "sqlite:///history.db"}
ASKER = Caller("acme", "asker", data={"note": "PAYLOAD"})
PEOPLE = {
    "nobody": None,
    "member": token("member"),
    "asker": token("asker", roles="approve finance"),
    "viewer": token("viewer", roles="view"),
    "reader": token("reader", roles="view payloads"),
    "approver": token("approver", roles="approve"),
    "finance": token("finance", roles="approve finance"),
    "operator": token("operator", roles="operate"),
    "admin": token("admin", "hq", EVERY_ROLE),
    "stranger": token("asker", "globex", EVERY_ROLE.replace("all-tenants", "")),
    "tenantless": token("asker", None, EVERY_ROLE.replace("all-tenants", "")),
}
EVERYONE = " ".join(list(PEOPLE)[1:])
VIEWERS, OTHERS = "viewer reader admin", "stranger tenantless"
# The route, what it is tried on, its body, who may, and who then sees acme's payloads.
# The others get 403, but 404 if they are of another tenant and the row has a subject.
TABLE = [
    ("GET /v1/tools", None, None, EVERYONE, ""),
    ("POST /v1/turns", None, {"calls": []}, EVERYONE, ""),
    ("GET /v1/turns/{id}", "turn", None, f"asker {VIEWERS}", "asker reader admin"),
    ("GET /v1/turns/{id}/events", "turn", None, f"asker {VIEWERS}", "asker reader admin"),
    ("POST /v1/turns/{id}/cancel", "turn", {}, "asker operator admin", ""),
    ("GET /v1/calls", None, None, f"{VIEWERS} {OTHERS}", "reader admin"),
    ("GET /v1/calls?tenant=acme", None, None, f"{VIEWERS} {OTHERS}", "reader admin"),
    (
        "GET /v1/calls?state=awaiting_approval",
        None,
        None,
        f"asker approver finance {VIEWERS} {OTHERS}",
        "finance reader admin",
    ),
    ("GET /v1/calls/{id}", "failed", None, VIEWERS, "reader admin"),
    ("GET /v1/calls/{id}", "waiting", None, f"finance {VIEWERS}", "finance reader admin"),
    ("POST /v1/calls/{id}/approve", "waiting", {}, "finance admin", ""),
    ("POST /v1/calls/{id}/approve", "waiting for anyone", {}, "approver finance admin", ""),
    ("POST /v1/calls/{id}/deny", "waiting", {}, "finance admin", ""),
    ("POST /v1/calls/{id}/resolve", "unknown", {"happened": True}, "operator admin", ""),
    ("POST /v1/calls/{id}/complete", "later", {"payload": 1}, "operator admin", ""),
    ("POST /v1/calls/{id}/retry", "failed", {}, "operator admin", ""),
    ("POST /v1/calls/{id}/cancel", "waiting", {}, "operator admin", ""),
    ("GET /v1/status", None, None, f"{VIEWERS} {OTHERS}", ""),
    ("GET /v1/changes", None, None, f"{VIEWERS} {OTHERS}", "reader admin"),
    ("GET /v1/changes?tenant=acme", None, None, f"{VIEWERS} {OTHERS}", "reader admin"),
    ("POST /v1/tools/{name}/pause", None, {}, "admin", ""),
    ("POST /v1/tools/{name}/resume", None, {}, "admin", ""),
    ("POST /v1/limits/{name}", None, {"size": 7}, "admin", ""),
    ("POST /v1/limits/{name}", "tenant", {"size": 6, "tenant": "acme"}, "operator admin", ""),
    ("GET /", None, None, f"asker approver finance {VIEWERS} {OTHERS}", "finance reader admin"),
    ("GET /approvals", None, None, f"asker approver finance {VIEWERS} {OTHERS}", "finance reader admin"),
    ("POST /approvals", "waiting", {"decision": "approve"}, "finance admin", ""),
    ("POST /approvals", "waiting", {"decision": "deny"}, "finance admin", ""),
    ("GET /unknown", None, None, f"{VIEWERS} {OTHERS}", "reader admin"),
    ("POST /calls/{id}/resolve", "unknown", {"happened": "yes"}, "operator admin", ""),
    ("GET /calls", None, None, f"{VIEWERS} {OTHERS}", "reader admin"),
    ("GET /calls/{id}", "failed", None, VIEWERS, "reader admin"),
    ("GET /calls/{id}", "waiting", None, f"finance {VIEWERS}", "finance reader admin"),
    ("GET /calls/{id}/files/{number}", "files", None, "reader admin", ""),
    ("POST /calls/{id}/complete", "later", {"payload": "1"}, "operator admin", ""),
    ("POST /calls/{id}/retry", "failed", {}, "operator admin", ""),
    ("POST /calls/{id}/cancel", "waiting", {}, "operator admin", ""),
    ("GET /turns/{id}", "turn", None, VIEWERS, "reader admin"),
    ("POST /turns/{id}/cancel", "turn", {}, "asker operator admin", ""),
    ("GET /activity", None, None, f"{VIEWERS} {OTHERS}", "reader admin"),
    ("GET /tools", None, None, f"{VIEWERS} {OTHERS}", ""),
    ("GET /tools/{name}", None, None, f"{VIEWERS} {OTHERS}", ""),
    ("POST /tools/{name}/pause", None, {}, "admin", ""),
    ("POST /tools/{name}/resume", None, {}, "admin", ""),
    ("GET /limits", None, None, f"{VIEWERS} {OTHERS}", ""),
    ("POST /limits", None, {"name": "report", "size": "7"}, "admin", ""),
    ("POST /limits", "tenant", {"name": "report", "size": "6", "tenant": "acme"}, "operator admin", ""),
    ("GET /v1/calls?search=PAYLOAD", None, None, f"reader admin {OTHERS}", "reader admin"),
    ("GET /calls.csv", None, None, f"{VIEWERS} {OTHERS}", "reader admin"),
    ("GET /usage", None, None, f"{VIEWERS} {OTHERS}", ""),
    ("GET /v1/usage", None, None, f"{VIEWERS} {OTHERS}", ""),
    ("GET /erase?look=1", None, None, f"operator admin {OTHERS}", ""),
    ("POST /erase", "tenant", {"tenant": "acme", "user": "gone", "sure": "on"}, "operator admin", ""),
    ("POST /v1/erase", "tenant", {"tenant": "acme", "user": "gone"}, "operator admin", ""),
    ("GET /workers", None, None, "admin", ""),
    ("POST /v1/jobs/check", None, "upload", EVERYONE, ""),
    ("POST /v1/jobs", None, "upload", EVERYONE, ""),
    ("GET /v1/jobs", None, None, EVERYONE, ""),
    ("GET /v1/jobs/{id}", "done job", None, f"asker {VIEWERS}", ""),
    ("GET /v1/jobs/{id}/rows", "waiting job", None, f"asker finance {VIEWERS}", "asker finance reader admin"),
    ("GET /v1/jobs/{id}/report", "done job", None, "asker reader admin", "asker reader admin"),
    ("POST /v1/jobs/{id}/approve", "waiting job", {}, "finance admin", ""),
    ("POST /v1/jobs/{id}/deny", "waiting job", {}, "finance admin", ""),
    ("POST /v1/jobs/{id}/undo", "done job", {}, "asker operator admin", ""),
    ("POST /v1/jobs/{id}/{action}", "waiting job", {}, "asker operator admin", ""),
    ("DELETE /v1/jobs/{id}", "done job", None, "asker operator admin", ""),
    ("GET /jobs", None, None, EVERYONE, ""),
    ("GET /jobs/new", None, None, EVERYONE, ""),
    ("POST /jobs/new", None, {}, EVERYONE, ""),
    ("GET /jobs/{id}", "done job", None, f"asker {VIEWERS}", "asker reader admin"),
    ("GET /jobs/{id}", "waiting job", None, f"asker finance {VIEWERS}", "asker finance reader admin"),
    ("POST /jobs/{id}/{action}", "waiting job", {}, "asker operator admin", ""),
]


def make(pool, subject):
    if subject == "waiting job":
        return pool.start_job(unique(), "refund", [{"order": unique(), "note": "PAYLOAD"}], caller=ASKER).record.id
    if subject == "done job":
        return pool.start_job(unique(), "post", [{"text": "PAYLOAD"}], caller=ASKER).wait(30).record.id
    if subject == "waiting":
        return waiting(pool, caller=ASKER, note="PAYLOAD")
    if subject == "waiting for anyone":
        return waiting(pool, "publish", ASKER, text="PAYLOAD")
    if subject == "later":
        return pool.call("wait", {"text": "PAYLOAD"}, caller=ASKER, on_approval="pending").id
    if subject == "unknown":
        return pool.call("charge", {"order": unique(), "note": "PAYLOAD"}, caller=ASKER).id
    tool = {"failed": "fragile", "files": "report"}.get(subject, "echo")
    id = pool.call(tool, {"text": "PAYLOAD"}, caller=ASKER).id
    return id.partition("-")[0] if subject == "turn" else id


@pytest.fixture(scope="module")
def clients(served, service):
    pool = served.pool()
    for subject in ("waiting", "unknown", "failed"):
        make(pool, subject)
    pool.set_limit("report", 4, tenant="acme", by="asker")
    return {name: service.client(bearer) for name, bearer in PEOPLE.items()}


@pytest.mark.parametrize(
    ("route", "subject", "body", "allowed", "readers"), TABLE, ids=[f"{row[0]} {row[1] or ''}" for row in TABLE]
)
def test_who_may_do_what(pool, clients, route, subject, body, allowed, readers):
    method, pattern = route.split()
    id, seen, expected = None, {}, {}
    for name, client in clients.items():
        id = id or make(pool, subject)
        path = pattern.format(id=id, name="report", number=0, action="cancel")
        if method != "POST":
            response = client.request(method, path, follow_redirects=True)
        elif body == "upload":
            response = client.post(path, data={"name": unique(), "tool": "post"}, files={"file": b"text\nhello"})
        elif subject == "waiting job" and path.endswith(("approve", "deny")):
            response = client.post(path, json={"edition": clients["admin"].get(f"/v1/jobs/{id}").json()["edition"]})
        elif path.startswith("/v1/"):
            response = client.post(path, json=body)
        else:
            response = send_form(client, path, id=id, **body)
        refusal = 401 if name == "nobody" else 404 if subject and name in OTHERS else 403
        expected[name] = (200 if name in allowed.split() else refusal, name in readers.split())
        seen[name] = (response.status_code, "PAYLOAD" in response.text)
        if name in OTHERS and subject != "tenant":
            assert "acme" not in response.text
        if response.status_code >= 400 and path.startswith("/v1/"):
            assert response.headers["content-type"] == "application/problem+json"
        # A refusal must have changed nothing, so the next person meets the same call.
        if method != "GET" and response.status_code == 200:
            id = None
    pool.resume("report", by="test")
    pool.cancel(tool="publish", by="test")
    assert seen == expected


def test_the_table_has_every_route(pool):
    app = toolpool.web.app(pool, auth=identify)
    routes = {f"{method.upper()} {path}" for path, item in app.openapi()["paths"].items() for method in item}
    pages = [route for router in toolpool.web.console.pages.routers() for route in router.routes]
    routes |= {f"{method} {route.path}" for route in pages for method in route.methods}
    # A callback's token is its only credential, which test_callbacks.py tries.
    assert routes == {row[0].partition("?")[0] for row in TABLE} | {"POST /v1/callbacks/{token}"}


def test_another_tenants_id_cannot_be_told_from_one_that_never_existed(pool, clients):
    id, other = make(pool, "failed"), "0" * 28 + "-0"
    real, made_up = (clients["stranger"].get(f"/v1/calls/{one}").text for one in (id, other))
    assert real == made_up.replace(other, id)
    assert id not in clients["stranger"].get("/approvals", headers={"Toolpool-Shown": make(pool, "waiting")}).text


def test_a_tenants_status_and_charts_hold_nothing_that_others_add_to(pool, service, clients):
    own = service.client(token("someone", "initech", "view"))
    before = own.get("/v1/status").json()
    for subject in ("waiting", "unknown", "failed", "files"):
        make(pool, subject)
    assert own.get("/v1/status").json() == before
    assert (before["awaiting_approval"], "workers" in before) == (0, False)
    assert "<b>0</b> <small>in the last hour" in own.get("/").text
    pool.call("echo", {"text": "one"}, caller=Caller("initech"))
    assert "<b>1</b> <small>in the last hour" in own.get("/").text


def test_callers_without_a_tenant_see_each_other(pool, clients):
    id = pool.call("echo", {"text": "ours"}).id
    assert [call["id"] for call in clients["tenantless"].get("/v1/calls?tool=echo").json()] == [id]


def test_nobody_approves_their_own_call_through_a_duplicate(pool, served, clients):
    order = unique()
    waiting(pool, caller=ASKER, order=order)
    duplicates = [waiting(pool, caller=caller, order=order) for caller in (ASKER, Caller("acme", "colleague"))]
    assert [clients["asker"].post(f"/v1/calls/{id}/approve").status_code for id in duplicates] == [403, 409]
    assert served.seen("refund") == []


def test_whoever_acts_needs_a_name(pool, service):
    response = service.client(token(None, roles=EVERY_ROLE)).post(f"/v1/calls/{waiting(pool)}/approve")
    assert response.status_code == 403 and "--auth must give a user" in response.json()["detail"]


def test_a_redacted_argument_is_shown_nowhere_even_where_the_result_repeats_it(pool, clients):
    id, admin = waiting(pool, card="4242-4242-4242"), clients["admin"]
    turn = id.partition("-")[0]
    texts = [admin.get("/approvals").text, admin.get(f"/calls/{id}").text]
    admin.post(f"/v1/calls/{id}/approve")
    assert "4242-4242-4242" in pool.result(id).text
    for path in (f"/calls/{id}", f"/turns/{turn}", "/calls?newest_first=true"):
        texts += [admin.get(path).text, admin.get(f"/v1{path}").text]
    texts += [admin.get(path).text for path in ("/activity", "/v1/changes?limit=1000", f"/v1/turns/{turn}/events")]
    assert "[redacted]" in texts[1] and not [text for text in texts if "4242-4242" in text]


def test_a_secret_that_a_result_repeats_is_shown_to_no_viewer(pool, clients):
    result = pool.call("whoami", caller=Caller("acme", "asker", ["analyst"], secrets={"token": "the-marked-token"}))
    paths = f"/calls/{result.id}", f"/turns/{result.id[:28]}", "/calls?newest_first=true"
    paths = *paths, *(f"/v1{path}" for path in paths), f"/v1/turns/{result.id[:28]}/events", "/calls.csv?tool=whoami"
    texts = [clients["admin"].get(path).raise_for_status().text for path in paths]
    assert result.value.endswith("the-marked-token") and "[secret]" in texts[0]
    assert [path for path, text in zip(paths, texts, strict=True) if "the-marked-token" in text] == []
