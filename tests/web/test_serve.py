"""The ways to start the service."""

import json
import os
import re
import subprocess
import sys
from contextlib import closing

import httpx
import pytest
from fastapi import FastAPI
from starlette.testclient import TestClient

import toolpool.web
from tests.support.cluster import ROOT, TOOLPOOL, calls, is_running, until
from tests.web.service import TOOLS as TOOLS
from tests.web.service import Service, printed_link, waiting
from toolpool import AsyncPool, Caller, UsageError


def test_the_printed_token_has_every_role_but_cannot_approve_its_own_call(served, pool):
    with closing(Service(served, "--url", served.url)) as service:
        assert [service.client(one).get("/v1/tools").status_code for one in (None, "wrong")] == [401, 401]
        assert "Overview" in service.client().get(service.link, follow_redirects=True).text
        client = service.client(service.link.partition("token=")[2])
        turn = {"calls": calls("whoami", {}) + calls("publish", {"text": "a"}), "on_approval": "pending"}
        allowed, own = client.post("/v1/turns", json=turn).json()["results"]
        assert allowed["value"] == "operator at None"
        assert client.post(f"/v1/calls/{own['id']}/approve").status_code == 403
        assert client.post(f"/v1/calls/{waiting(pool)}/approve").status_code == 200


def test_the_docs_curl_example_runs_and_a_chosen_token_is_not_printed(cluster):
    start, example = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/http.md").read_text(), re.DOTALL)[:2]
    tools = ROOT / re.search(r"--tools (\S+)", start)[1]
    with closing(Service(cluster, "--tools", str(tools), token="chosen-token", url="")) as service:
        env = {"PATH": os.environ["PATH"], "TOOLPOOL_TOKEN": "chosen-token"}
        answer = subprocess.check_output(example.replace("http://127.0.0.1:8080", service.url), shell=True, env=env)
        (message,) = json.loads(answer)["messages"]
        assert message["tool_call_id"] == "call_1" and "cloudy" in message["content"]
        assert service.process.drain() == 0 and "chosen-token" not in service.process.log


def test_with_its_own_redis_it_keeps_keys_through_a_restart(cluster):
    cluster.write("@tool(effect=True, key='order')\ndef charge(order: str): witness('charged')")
    for _ in range(2):
        with closing(Service(cluster, "--tools", "tools", token="chosen", url="")) as service:
            reply = service.client("chosen").post("/v1/turns", json={"calls": calls("charge", {"order": "A"})})
            assert reply.json()["results"][0]["status"] == "ok" and service.process.drain() == 0
    assert len(cluster.seen("charged")) == 1


def test_mounted_in_another_app_it_links_under_its_prefix_and_takes_an_async_auth(served, pool):
    async def identify(headers):
        return Caller("acme", headers["x-user"], ["toolpool:view"])

    site, id, own = FastAPI(), waiting(pool), AsyncPool(served.url)
    site.mount("/ops/pool", toolpool.web.app(own, auth=identify))
    with closing(own._runner), TestClient(site) as client:
        assert client.get("/ops/pool/v1/tools").json()["status"] == 401
        client.headers["x-user"] = "ana"
        accepted = client.post("/ops/pool/v1/turns", json={"calls": calls("echo", {"text": "a"}), "wait": False})
        assert client.get(accepted.headers["location"]).json()["results"][0]["value"] == "a"
        links = set(re.findall(r'(?:href|src)="([^#"]+)"', client.get(f"/ops/pool/calls/{id}").text))
        assert len(links) > 10 and {client.get(link).status_code for link in links} == {200}
        assert client.get("/ops/pool/openapi.json").json()["servers"] == [{"url": "/ops/pool"}]


def test_there_is_no_app_without_a_way_to_know_callers(pool, monkeypatch):
    monkeypatch.delenv("TOOLPOOL_TOKEN", raising=False)
    with pytest.raises(UsageError, match="Pass auth=, or set TOOLPOOL_TOKEN"):
        toolpool.web.app(pool)


def test_without_the_extra_serve_names_the_install_command():
    source = "import sys; sys.modules['fastapi'] = None; from toolpool.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", source, "serve"], capture_output=True, text=True)
    assert done.returncode == 2 and 'pip install ".[web]"' in done.stderr


def test_the_demo_prints_a_link_to_a_live_pool_with_work_for_a_person(cluster):
    demo = cluster.launch([*TOOLPOOL, "demo", "--console"], url="")
    link, url = printed_link(demo).group(0, 1)
    with httpx.Client(base_url=url, trust_env=False, timeout=60, follow_redirects=True) as browser:
        assert "refund_order" in browser.get(link).text
        status = browser.get("/v1/status").json()
        assert (status["awaiting_approval"], status["unknown"]) == (2, 1)
        until(lambda: browser.get("/v1/calls?status=ok&limit=1").json(), every=0.2)
    assert demo.drain() == 0
    assert not [worker for worker in status["workers"] if is_running(int(worker["name"].split("-")[1]))]
