"""The tutorial, typed into one shell. Only the ports and the call's id differ, and the install is left out."""

import os
import re
import signal
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import httpx
import pytest

from tests.manual.pages import blocks
from tests.support.cluster import ROOT, free_port, until
from tests.support.collector import Collector
from tests.web.service import send_form

PAGE = ROOT / "docs/tutorial.md"
END = "end of block: "


class Shell:
    def __init__(self, folder, replacements):
        self.replacements, self.screen = replacements, folder / "screen"
        env = {name: value for name, value in os.environ.items() if not name.startswith(("TOOLPOOL_", "OTEL_"))}
        env |= {"PATH": f"{Path(sys.executable).parent}:{env['PATH']}", "COLUMNS": "200"}
        with self.screen.open("a") as screen:
            pipes = {"stdin": subprocess.PIPE, "stdout": screen, "stderr": screen, "text": True}
            self.process = subprocess.Popen(["bash"], cwd=folder, env=env, start_new_session=True, **pipes)

    def type(self, commands):
        for old, new in self.replacements.items():
            commands = commands.replace(old, new)
        self.start = len(self.screen.read_text())
        print(f"{commands}echo {END}$?", file=self.process.stdin, flush=True)

    def find(self, pattern):
        return until(lambda: re.search(pattern, self.screen.read_text()[self.start :]), 60, pattern)

    def output(self):
        text, status = self.find(rf"(?s)(.*){END}(\d+)\n").groups()
        assert status == "0", text
        return text

    def run(self, commands):
        self.type(commands)
        return self.output()

    def close(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()
        print(self.screen.read_text())  # pytest shows this if the test failed.


@pytest.fixture
def collector():
    with closing(Collector()) as collector:
        yield collector


@pytest.fixture
def shell(tmp_path, collector):
    for block in blocks(PAGE, "python"):
        (tmp_path / re.match(r"# (\S+)", block.code)[1]).write_text(block.code)
    ports = {"6390": str(free_port()), "http://127.0.0.1:4318": collector.url, "serve &": "serve --http 0 &"}
    with closing(Shell(tmp_path, ports)) as shell:
        yield shell


@pytest.mark.timeout(300)
def test_the_tutorial_goes_as_it_says(shell, collector, tmp_path):
    commands = [block.code for block in blocks(PAGE, "sh")]
    _, define, start, status, find, serve, refund, history, restart, trace, program, job, courier, stop = commands
    found, refunded, summed = (block.code for block in blocks(PAGE, "text"))

    def logs():
        return "".join(log.read_text() for log in tmp_path.glob("worker-*.log"))

    def ready():
        return {line for line in logs().splitlines(keepends=True) if "worker_ready" in line and line[-1] == "\n"}

    def start_workers(commands):
        earlier = ready()
        shell.run(commands)
        until(lambda: len(ready() - earlier) == 2, 60, "two workers")

    assert sorted(re.findall(r'"name": "(\w+)"', shell.run(define))) == ["collect", "find_order", "refund", "run_code"]
    start_workers(start)
    listed = shell.run(status)
    assert len(set(re.findall(r"toolpool-\d+", listed))) == 2 and "find_order" in listed
    assert shell.run(find) == found

    shell.run(serve)
    link, address = shell.find(r"(http://[^/\s]+)/\S*(?=\n)").group(0, 1)
    shell.type(refund)
    with httpx.Client(base_url=address, trust_env=False, timeout=60) as browser:
        browser.get(link)
        id = until(lambda: re.search(r'data-call="(.+?)"', browser.get("/approvals").text), 60, every=0.1)[1]
        send_form(browser, "/approvals", id=id, decision="approve")
    assert shell.output() == refunded
    assert shell.run(refund) == refunded

    calls, show = history.splitlines(keepends=True)
    assert re.search(r"[0-9a-f]{20,}-0", shell.run(calls))[0] == id
    assert "operator" in shell.run(show.replace("ID", id))
    assert sum("attempt_ended" in line and "refund" in line for line in logs().splitlines()) == 1

    start_workers(restart)
    assert shell.run(trace).count("4200") == 3
    expected = {"turn", "execute_tool find_order", "waiting for find_order()"}
    until(lambda: expected <= {span.name for span in collector.spans()}, what="the spans", every=0.1)
    assert shell.run(program) == summed
    shell.run(job)
    search, complete = courier.splitlines(keepends=True)
    id = until(lambda: re.search(r"([0-9a-f]{20,}-\d+).*waiting", shell.run(search)), 60)[1]
    shell.run(complete.replace("ID", id))
    until(lambda: "Collected." in shell.run(show.replace("ID", id)), 60)
    shell.run(stop + "wait\n")
