"""`toolpool serve` on a test cluster, the tools behind it, and the people who come to it."""

import itertools
import re
from urllib.parse import quote, unquote

import httpx

from tests.support.cluster import TOOLPOOL, until
from toolpool import Caller

TOOLS = '''
PIXEL = bytes.fromhex(
    "89504e470d0a1a0a0000000d49484452000000010000000108060000001f15c489"
    "0000000d49444154789c63f8cfc0f01f00050001ff89993d1d0000000049454e44ae426082"
)

@tool
async def echo(text: str) -> str:
    """Say it back. Use to test."""
    return text

@tool(roles=["analyst"])
async def whoami(ctx: Context) -> str:
    return " ".join([f"{ctx.caller.user} at {ctx.caller.tenant}", *ctx.caller.secrets.values()])

@tool(effect=True, key="order", approval=True, approvers=["finance"], redact=["card"])
async def refund(order: str, ctx: Context, note: str = "", card: str = "") -> str:
    witness("refund", order=order, by=ctx.approved_by)
    return f"refunded {order} to {card}"

@tool(approval=True)
async def publish(text: str) -> str:
    witness("publish", text=text)
    return text

@tool(effect=True, key="order")
async def charge(order: str, note: str = "") -> str:
    witness("charge", order=order)
    raise TimeoutError(f"the bank said nothing about {note}")

@tool
async def fragile(text: str) -> str:
    if not is_open("gate-mended"):
        raise RuntimeError(f"cannot do {text}")
    return "mended"

@tool(concurrency=Limit(1, name="narrow"))
async def slow(text: str, ctx: Context) -> str:
    witness("slow", text=text)
    ctx.progress(text, done=1, total=2)
    await agate()
    return text

@tool(concurrency=Limit(5, per="caller.tenant"), rate="1000/s", breaker=Breaker(failures=5, cooldown=60))
async def report(text: str) -> list:
    page = b"<svg xmlns='http://www.w3.org/2000/svg'><script>document.title = 'ran'</script></svg>"
    return [text, File(PIXEL, "image/png", "dot.png"), File(page, "image/svg+xml", 'a"\\r\\nb: ü.svg')]
'''

EVERY_ROLE = "view payloads approve operate all-tenants finance"
_OWN = ("view", "payloads", "approve", "operate", "all-tenants")
_serial = itertools.count()


def token(user, tenant="acme", roles=""):
    named = [f"toolpool:{role}" if role in _OWN else role for role in roles.split()]
    return "/".join(quote(part or "", safe="") for part in (user, tenant, " ".join(named)))


def identify(headers):
    parts = [unquote(part) for part in headers.get("authorization", "").removeprefix("Bearer ").split("/")]
    return Caller(parts[1] or None, parts[0] or None, parts[2].split()) if len(parts) == 3 else None


def unique(word="order"):
    return f"{word}-{next(_serial)}"


def printed_link(process):
    def look():
        assert process.process.poll() is None, process.log
        return re.search(r"(http://[^/\s]+)/\S*(?=\n)", process.log)

    return until(look, 60, "a link")


class Service:
    def __init__(self, cluster, *flags, **settings):
        command = [*TOOLPOOL, "serve", "--http", "0", *(flags or ("--auth", "tests.web.service:identify"))]
        self.process = cluster.launch(command, **settings)
        self.link, self.url = printed_link(self.process).group(0, 1)
        self._clients = []

    def client(self, bearer=None):
        headers = {"Authorization": f"Bearer {bearer}"} if bearer else {}
        self._clients.append(
            httpx.Client(base_url=self.url, headers=headers, trust_env=False, timeout=60, verify=False)
        )
        return self._clients[-1]

    def close(self):
        for client in self._clients:
            client.close()
        assert "Traceback" not in self.process.log, self.process.log


def send_form(client, path, **fields):
    """As a page of the console would."""
    csrf = re.search(r'name="csrf" value="(.*?)"', client.get("/sign-in").text)[1]
    return client.post(path, data={"csrf": csrf, **fields})


def waiting(pool, tool="refund", caller=None, **arguments):
    """The id of a call that waits for approval."""
    arguments = {"order": unique()} | arguments if tool == "refund" else arguments
    result = pool.call(tool, arguments, caller=caller or Caller("acme", "asker"), on_approval="pending")
    assert result.status == "pending"
    return result.id
