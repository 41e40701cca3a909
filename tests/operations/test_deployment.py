"""The files that deploy the pool, as far as they can be run without a container engine."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import urlencode

import httpx
import pytest
import yaml

from tests.operations.support import get, program, wait_for_status
from tests.support.cluster import ROOT, Worker, free_port, until
from tests.support.stores import S3, Postgres
from toolpool import Pool

DEPLOY = ROOT / "deploy"
WORKERS = ("worker", "payments-worker")


@pytest.fixture(scope="module")
def services():
    command = [program("docker-compose", "docker-compose"), "--profile", "cluster", "config", "--format", "json"]
    done = subprocess.run(command, cwd=ROOT, env={"TURNS": "4"}, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def test_compose_pins_its_images_publishes_only_on_loopback_and_mounts_files_that_exist(services):
    for name, service in services.items():
        assert "build" in service or re.search(r":(v?\d+\.\d+\.\d+|\d+\.\d+-|RELEASE\.\d+)", service["image"])
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
        assert all(Path(mount["source"]).exists() for mount in service.get("volumes", ()) if mount["type"] == "bind")
        assert "healthcheck" in service or name == "collector"
    for name in WORKERS:  # Either would stop --scale.
        assert not services[name].keys() & {"ports", "container_name"}


def test_the_image_copies_only_what_its_context_holds_and_is_not_root():
    dockerfile, context = (ROOT / "Dockerfile").read_text(), (ROOT / ".dockerignore").read_text().split()
    for sources in re.findall(r"^COPY (?!--from)(.*) \S+$", dockerfile, re.MULTILINE):
        assert all((ROOT / source).exists() and f"!{source}" in context for source in sources.split())
    assert "\nUSER 10001\n" in dockerfile


def test_the_alerts_are_valid_fire_when_they_should_and_point_into_the_runbook():
    promtool, rules = program("promtool", "prometheus"), DEPLOY / "prometheus/alerts.yml"
    for arguments in (
        ["check", "config", DEPLOY / "prometheus/prometheus.yml"],
        ["check", "rules", rules],
        ["test", "rules", Path(__file__).with_name("alert_cases.yml")],
    ):
        done = subprocess.run([promtool, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    runbook = (ROOT / "docs/runbook.md").read_text().lower()
    for anchor in re.findall(r"runbook\.md#(\S+)", rules.read_text()):
        assert f"## {anchor.replace('-', ' ')}\n" in runbook


def test_the_kubernetes_example_starts_a_worker_that_passes_its_probes(cluster):
    pod = next(yaml.safe_load_all((DEPLOY / "kubernetes.yml").read_text()))["spec"]["template"]["spec"]
    (container,), port = pod["containers"], free_port()
    shutil.copy(DEPLOY / "example/tools.py", cluster.folder)
    flags = [flag.replace("0.0.0.0:9464", f"127.0.0.1:{port}") for flag in container["args"]]
    assert container["command"] == ["toolpool", "worker", "tools"] and "0.0.0.0" not in str(flags)
    cluster.worker(*flags)
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        wait_for_status(port, container[probe]["httpGet"]["path"], 200)


class Stack:
    """Runs compose's services as plain processes, with their addresses rewritten to loopback."""

    def __init__(self, services, folder, stores):
        self._stores = stores  # The variables that lead to the tests' own PostgreSQL and S3.
        self.ports = {name: free_port() for name in ("redis", "prometheus", "console", "cluster-worker", *WORKERS)}
        # A node also takes the port that is 10,000 above its own.
        self.nodes = {str(port): free_port(and_above=10_000) for port in range(7001, 7007)}
        self._services, self._folder, self._started = services, folder, []
        shutil.copytree(DEPLOY / "example", folder, dirs_exist_ok=True)

    def _rewrite(self, name, text):
        text = text.replace("0.0.0.0", "127.0.0.1").replace("@redis:", "@127.0.0.1:")
        text = re.sub(r"(?<=[= ])(/etc)?/prometheus", lambda found: f"{self._folder}{found[0]}", text)
        ports = {"6379": self.ports["redis"], "9090": self.ports["prometheus"], "9464": self.ports.get(name)}
        ports |= {"8080": self.ports["console"], "8081": self.ports["console"], **self.nodes}
        text = re.sub(r"^cluster$|(?<=@)cluster(?=:)", "127.0.0.1", text).replace("/redis-", f"{DEPLOY}/redis-")
        return re.sub(r"(?:^|(?<=[: ]))(6379|700[1-6]|808[01]|9090|9464)\b", lambda found: str(ports[found[0]]), text)

    def _env(self, name):
        own = self._services[name].get("environment", {})
        stores = self._stores if own.get("TOOLPOOL_STORE") else {}
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        return (
            {"PATH": path} | {key: self._rewrite(name, text) for key, text in own.items() if "OTEL" not in key} | stores
        )

    def start(self, name, *entrypoint):
        command = [*entrypoint, *(self._rewrite(name, word) for word in self._services[name]["command"])]
        self._started.append(Worker(command, self._folder, self._env(name), self._folder / f"{name}.log"))
        return self._started[-1]

    def wait_until_healthy(self, name):
        kind, *words = (self._rewrite(name, word) for word in self._services[name]["healthcheck"]["test"])
        command = ["sh", "-c", *words] if kind == "CMD-SHELL" else words
        until(lambda: not subprocess.run(command, env=self._env(name), capture_output=True).returncode, 60, name)

    def start_prometheus(self):
        """With its own configuration, but for compose's DNS and a faster pace."""
        folder = shutil.copytree(DEPLOY / "prometheus", self._folder / "etc/prometheus")
        config = yaml.safe_load((folder / "prometheus.yml").read_text())
        config["global"]["scrape_interval"] = "1s"
        (job,) = config["scrape_configs"]
        targets = [f"127.0.0.1:{self.ports[name]}" for name in job.pop("dns_sd_configs")[0]["names"]]
        job["static_configs"] = [{"targets": targets, "labels": {"app": "toolpool-worker"}}]
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        self.start("prometheus", program("prometheus", "prometheus"))

    def query(self, expression):
        query = urlencode({"query": expression.replace("$__rate_interval", "1m")})
        status, text = get(self.ports["prometheus"], f"/api/v1/query?{query}")
        assert status in (200, 503, None), text
        series = json.loads(text)["data"]["result"] if status == 200 else []
        return [float(one["value"][1]) for one in series if one["value"][1] != "NaN"]

    def close(self):
        for process in reversed(self._started):
            process.drain() if process.log_path.name == "cluster.log" else process.kill()
            print(process.log[-2000:])


def test_composes_own_commands_run_and_every_dashboard_query_has_data(services, tmp_path):
    with ExitStack() as started:
        postgres, s3 = (started.enter_context(closing(server())) for server in (Postgres, S3))
        stack = started.enter_context(
            closing(Stack(services, tmp_path, {"TOOLPOOL_HISTORY": postgres.url(), **s3.env}))
        )
        stack.start_prometheus()
        stack.start("redis")
        stack.wait_until_healthy("redis")
        for name in WORKERS:
            stack.start(name)
        for name in WORKERS:
            wait_for_status(stack.ports[name], "/readyz", 200)
            stack.wait_until_healthy(name)
        until(lambda: stack.query("sum(toolpool_redis_up)") == [2], 60, "both workers to be scraped")

        sender = stack.start("sender")
        assert sender.process.wait(60) == 0
        assert sender.log.count("ok invalid_arguments ok ok ok ok\n") == 4

        console = stack.start("console")
        stack.wait_until_healthy("console")
        with httpx.Client(trust_env=False, timeout=60, follow_redirects=True) as browser:
            assert "2 workers serving 3 tools" in browser.get(re.search(r"http\S+token=\S+", console.log)[0]).text

        panels = json.loads((DEPLOY / "grafana/dashboards/toolpool.json").read_text())["panels"]
        queries = [target["expr"] for panel in panels for target in panel["targets"]]
        scaler = list(yaml.safe_load_all((DEPLOY / "kubernetes.yml").read_text()))[1]
        queries.append(scaler["spec"]["triggers"][0]["metadata"]["query"])
        queries += re.findall(r"toolpool_\w+", (DEPLOY / "prometheus/alerts.yml").read_text())
        for query in queries:
            until(lambda query=query: stack.query(query), what=query)
        until(lambda: stack.query("sum(max by (tool, status) (toolpool_calls_total))") == [24])


def test_the_cluster_profile_runs_two_namespaces_on_one_worker_and_one_console(services, tmp_path):
    with closing(Stack(services, tmp_path, {})) as stack:
        for name in ("cluster", "cluster-worker", "cluster-console"):
            console = stack.start(name)
            stack.wait_until_healthy(name)
        with Pool(stack._env("cluster-worker")["TOOLPOOL_URL"], namespace="west") as pool:
            assert len(pool.definitions("openai")) == 3
        with httpx.Client(trust_env=False, timeout=60, follow_redirects=True) as browser:
            assert "1 worker serving 3 tools" in browser.get(re.search(r"http\S+token=\S+", console.log)[0]).text
