"""A program that has used a pool ends like any other, whether or not it has closed it."""

import subprocess
import sys
from contextlib import closing

from tests.support.cluster import PRELUDE, Cluster, Redis, free_port

TOOLS = """
@tool
async def held():
    witness("started")
    await agate()

@tool
async def echo(text: str):
    return text
"""
# An exit handler in C holds the process after Python has shut down, until its input ends.
PROGRAM = f"""
import atexit, ctypes
libc = ctypes.CDLL(None)
for function, argument in (libc.getchar, None), (libc.fflush, None), (libc.putchar, ord("\\n")):
    libc["__cxa_atexit"](function, ctypes.c_void_p(argument), None)
atexit.register(lambda: print(pools[0].call("echo", {{"text": "goodbye"}}).value, end=""))
{PRELUDE}
pools = [Pool() for _ in range(4)]
for pool in pools:
    try:
        pool.submit([{{"name": "held", "arguments": {{}}}}]).wait(0.01)
    except WaitTimeout:
        pass
"""


def test_open_pools_serve_every_exit_handler_and_then_wake_no_more(cluster):
    cluster.serve(TOOLS)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-P", "-c", PROGRAM], env=cluster.env(), text=True, **pipes) as program:
        assert program.stdout.readline() == "goodbye\n"
        assert len(cluster.wait_for("started", 4)) == 4
        cluster.redis.kill()  # Every loop that listens is woken by that.
        assert (*program.communicate(timeout=30), program.returncode) == ("", "", 0)


def run(cluster, source):
    done = cluster.python(source, timeout=30, PYTHONWARNINGS="ignore::DeprecationWarning")
    return done.stdout, done.stderr, done.returncode


DESTRUCTOR = """
class Agent:
    def __init__(self):
        self.pool = Pool()

    def __del__(self, refusal=UsageError, write=os.write):
        try:
            self.pool.calls()
        except refusal as error:
            write(1, str(error).encode())
        self.pool.close()

used, unused = Agent(), Agent()
used.pool.calls()
"""


def test_a_destructor_that_runs_at_exit_finds_its_pool_closed(cluster):
    assert run(cluster, DESTRUCTOR) == ("The pool is closed." * 2, "", 0)


FORK = """
Pool().calls()
if child := os.fork():
    print(os.waitpid(child, 0)[1])
"""


def test_a_fork_exits_after_its_parent_has_resolved_a_host_name(tmp_path):
    with closing(Cluster(tmp_path, Redis("--port", str(port := free_port())))) as cluster:
        cluster.url = f"redis://localhost:{port}"
        assert run(cluster, FORK) == ("0\n", "", 0)


SESSION = """
@session
def browser(arguments, ctx):
    try:
        yield "a page"
    finally:
        witness("closed")

@tool(session=browser)
def look(ctx: Context):
    return ctx.session

pool = Pool.local([look])
print(pool.call("look", {}, caller=Caller("acme", "ann")).value)
"""


def test_a_local_pool_that_is_left_open_closes_its_sessions(cluster):
    assert run(cluster, SESSION) == ("a page\n", "", 0)
    assert len(cluster.seen("closed")) == 1
