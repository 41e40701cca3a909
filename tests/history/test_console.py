"""Search, usage, the export and erasure, over HTTP and in Chromium."""

import csv
import io
import signal
from contextlib import closing
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.history.support import an_hour_passes, caught_up
from tests.support.cluster import calls, until
from tests.web.browser import chromium
from tests.web.service import EVERY_ROLE, Service, send_form, token
from toolpool import Caller

ANN, EVE = Caller("acme", "ann"), Caller("=other<b>", "eve")
FORMULAS = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", " =1"]


@pytest.fixture
def start(serve, cluster):
    services = []

    def start(**settings):
        pool = serve(**settings)
        services.append(Service(cluster))
        return pool, services[0]

    yield start
    for service in services:
        service.close()


def test_the_api_searches_counts_and_erases_within_a_visitors_rights(start, cluster, tmp_path, database):
    pool, service = start(history=database, store=f"file://{tmp_path}/store")
    own, foreign = (pool.call("refund", {"order": "A-17"}, caller=caller) for caller in (ANN, EVE))
    files = pool.call("export", {"name": "a", "shape": "files"}, caller=ANN)
    pool.call("fragile", caller=ANN)
    an_hour_passes(cluster, pool)
    viewer, staff = (service.client(token("fay", "acme", roles)) for roles in ("view operate", "view payloads operate"))

    assert [call["id"] for call in staff.get("/v1/calls?search=a-17&since=7d&user=ann").json()] == [own.id]
    assert staff.get("/v1/calls?until=2020-01-01T00:00:00Z").json() == []
    assert [staff.get(f"/v1/calls?{query}").status_code for query in ("since=soon", "search=%25", "since=9e99d")] == [
        422
    ] * 3
    assert viewer.get("/v1/calls?search=a-17").status_code == 403
    assert staff.get(f"/v1/turns/{own.id[:28]}").json()["results"][0]["value"] == own.value
    assert staff.get(f"/v1/calls/{foreign.id}").status_code == 404
    (stored,) = (tmp_path / "store").rglob("*.*")
    stored.write_bytes(b"\xff" + (whole := stored.read_bytes())[1:])  # A download reads only its file.
    assert staff.get(f"/calls/{files.id}/files/1").content == files.files[1].data
    assert staff.get(f"/calls/{files.id}/files/2").status_code == 404
    stored.write_bytes(whole)

    usage = viewer.get("/v1/usage?days=1").json()
    assert [(one["name"], one["calls"], one["failures"]) for one in usage["tenants"]] == [("acme", 3, 1)]
    assert [one["name"] for one in usage["tools"]] == ["export", "fragile", "refund"] and len(usage["series"]) == 24
    assert viewer.get("/v1/usage", params={"tenant": EVE.tenant}).status_code == 404
    assert len(service.client(token("fay", None, EVERY_ROLE)).get("/v1/usage").json()["tenants"]) == 2

    refused = [
        service.client(token("fay", "acme", "view payloads")).post("/v1/erase", json={"tenant": "acme"}),
        viewer.post("/v1/erase", json={"tenant": "acme", "search": "A-17"}),
        *(staff.post("/v1/erase", json=body) for body in ({"tenant": EVE.tenant}, {"tenant": None}, {})),
        send_form(staff, "/erase", tenant="acme"),
    ]
    assert [one.status_code for one in refused] == [403, 403, 404, 404, 422, 422]
    assert staff.post("/v1/erase", json={"tenant": "acme", "search": "A-17"}).json() == {"calls": 1, "left": []}
    assert [call.id for call in pool.calls(search="A-17")] == [foreign.id]


def test_no_cell_of_the_export_is_a_formula_and_it_holds_only_what_the_visitor_may_see(start):
    pool, service = start()
    pool.run(calls("echo", *({"value": text} for text in FORMULAS * 100)), caller=Caller("acme", "=ann"), turn="=t")
    pool.call("echo", caller=EVE)

    def export(roles):
        text = service.client(token("fay", "acme", roles)).get("/calls.csv").content.decode("utf-8-sig")
        return list(csv.DictReader(io.StringIO(text, newline="")))

    rows = export("view payloads")
    assert len({row["id"] for row in rows}) == len(rows) == 600
    assert {row["result"] for row in rows} >= {"'=1+1", "'+A1", "'-A1", "'@SUM(A1)"}
    assert not [cell for row in rows for cell in row.values() if cell.lstrip()[:1] in tuple("=+-@")]
    assert {(row["arguments"], row["result"], row["user"]) for row in export("view")} == {("", "", "'=ann")}
    viewer = service.client(token("fay", "acme", "view"))
    assert all("TOOLPOOL_HISTORY" in viewer.get(path).text for path in ("/calls", "/usage", "/v1/usage"))


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_no_cell_is_a_formula_to_a_spreadsheet_that_expects_another_separator(start, separator):
    pool, service = start()
    texts = [f"x{before}{formula};" for before in (",", ";", "\t", "\n", "\r", ';"') for formula in FORMULAS[:4]]
    pool.run(calls("echo", *({"value": text} for text in (*texts, "x;-1+1", "1,-5,+2.5"))), caller=ANN)
    text = service.client(token("fay", "acme", "view payloads")).get("/calls.csv").content.decode("utf-8-sig")
    cells = [cell for row in csv.reader(io.StringIO(text, newline=""), delimiter=separator) for cell in row]
    assert not [cell for cell in cells if cell[:1] in tuple("=+-@")] and "1,-5,+2.5" in text


def test_the_export_has_the_results_of_a_large_turn(start):
    pool, service = start()
    pool.run(calls("echo", *[{"value": "x" * 5000}] * 20), caller=ANN)
    text = service.client(token("fay", "acme", "view payloads")).get("/calls.csv").content.decode("utf-8-sig")
    assert [row["result"] for row in csv.DictReader(io.StringIO(text, newline=""))] == ["x" * 5000] * 20


def test_with_the_database_down_pages_say_so_and_show_what_redis_has(start, cluster, postgres):
    pool, service = start(history=postgres.new_database())
    caught_up(pool)
    postgres.kill()
    try:
        result, staff = pool.call("echo", caller=ANN), service.client(token("fay", "acme", "view"))
        page = staff.get("/calls").text
        assert result.id in page and "cannot be reached" in page and "cannot be reached" in staff.get("/usage").text
        page, shown = staff.get(f"/calls/{result.id}"), cluster.cli("show", result.id)
        assert page.status_code == 200 and "cannot be reached" in page.text
        assert shown.returncode == 0 and result.id in shown.stdout and "is away" in shown.stderr
        assert (staff.get("/").status_code, staff.get("/v1/calls").status_code) == (200, 503)
        cluster.redis.client.xadd("toolpool:changes", {"c": '{"kind":"paused"}', "a": ""}, "1000-1")
        cluster.redis.client.hset("toolpool:state", "feed_count", 1)
        until(lambda: "The history is" in staff.get("/").text)
    finally:
        postgres.start()


def test_a_calls_page_opens_while_the_database_is_frozen(start, postgres):
    pool, service = start(history=postgres.new_database())
    result, staff = pool.call("echo", caller=ANN), service.client(token("fay", "acme", "view"))
    assert "cannot be reached" not in staff.get(f"/calls/{result.id}").text
    postgres.signal(signal.SIGSTOP)
    try:
        page = staff.get(f"/calls/{result.id}", timeout=60)
    finally:
        postgres.signal(signal.SIGCONT)
    assert page.status_code == 200 and "cannot be reached" in page.text


def test_a_person_finds_an_order_looks_at_the_month_and_erases_it(start, cluster, tmp_path):
    pool, service = start(history=f"sqlite:///{tmp_path}/history.db")
    for caller, order in ((ANN, "A-17"), (ANN, "A-18"), (EVE, "A-19")):
        pool.call("refund", {"order": order}, caller=caller)
    an_hour_passes(cluster, pool)
    errors = []
    with chromium() as browser, closing(browser.new_context(base_url=service.url)) as context:
        context.request.get(f"/sign-in?token={quote(token('fay', None, EVERY_ROLE))}", max_redirects=0)
        page = context.new_page()
        page.on("console", lambda message: message.type in ("error", "warning") and errors.append(message.text))
        page.goto("/usage")
        page.get_by_role("link", name="Month").click()
        expect(page.locator("#tenants a")).to_have_text(["acme", EVE.tenant], timeout=30_000)
        page.goto("/calls")
        page.get_by_label("Search").fill("a-17")
        page.get_by_label("Tenant").fill("acme")
        page.get_by_label("Within").select_option("7d")
        page.get_by_role("button", name="Filter").click()
        expect(page.locator("#list tbody tr")).to_have_count(1, timeout=30_000)
        page.get_by_role("link", name="Erase").click()
        page.get_by_role("button", name="Show what would go").click()
        expect(page.locator("#list")).to_contain_text("A-17", timeout=30_000)
        page.get_by_label("nothing undoes this").check()
        page.get_by_role("button", name="Erase").click()
        expect(page.locator("body")).to_contain_text("Erased 1 call.", timeout=30_000)
    assert [call.erased for call in pool.calls()] == [True, False, False] and not errors
