"""A program may end without closing its pools."""

import subprocess
import sys

from tests.support.cluster import PRELUDE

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
