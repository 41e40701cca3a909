"""What `Pool.local` starts: a private Redis, and workers in this process or in others."""

import os
import sys
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from secrets import token_hex

from toolpool.engine.runner import Runner
from toolpool.local.redis_server import RedisServer
from toolpool_shared.errors import UsageError
from toolpool_shared.ledger.queues import forget_workers
from toolpool_shared.model.options import require_count
from toolpool_shared.settings import Settings, load_settings
from toolpool_shared.tools.loading import SCRIPT_MODULE, load_tools
from toolpool_workers.process.serve import Assignment
from toolpool_workers.process.supervisor import Supervisor

_DRAIN_SECONDS = 5


def _keys(settings: Settings, data_dir: str | os.PathLike[str] | None) -> str:
    """Without TOOLPOOL_ENCRYPTION_KEY it makes its own, which a folder keeps, and goes on opening with."""
    if data_dir is None:
        return settings.encryption_key or token_hex(32)
    path = Path(data_dir).expanduser() / "encryption.key"
    if not (settings.encryption_key or path.exists()):
        if not (ignored := path.with_name(".gitignore")).exists():
            ignored.write_text(f"{path.name}\n")
        with open(draft := path.with_suffix(".new"), "w", opener=partial(os.open, mode=0o600)) as file:
            print(token_hex(32), file=file, flush=True)
            os.fsync(file.fileno())
        draft.rename(path)
    own = path.read_text().strip() if path.exists() else None
    return ",".join(filter(None, [settings.encryption_key, own]))


class LocalCluster:
    """`tools` may also be an `Assignment`, in which case this process never imports them."""

    def __init__(
        self,
        tools: object,
        data_dir: str | os.PathLike[str] | None,
        workers: int,
        *,
        settings: Settings | None = None,
        stdout: int | None = None,
    ) -> None:
        require_count("workers", workers, least=0)
        if getattr(sys.modules.get(SCRIPT_MODULE), "__importing__", False):
            raise UsageError(
                "workers= and process=True import this script in other processes. Start the pool under "
                '`if __name__ == "__main__":`, or move the tools to a module of their own.'
            )
        found = None if isinstance(tools, Assignment) else load_tools(tools)
        if found and not (found.tools or found.sources):
            raise UsageError("Pool.local needs at least one tool.")
        if found and workers:
            tools = Assignment(references=found.references(), path=sys.path)
        settings = settings or load_settings()
        self.supervisor: Supervisor | None = None
        with ExitStack() as stack:
            self._server = RedisServer(data_dir)
            stack.callback(self._server.stop)
            # With a folder, it has each write on disk before it answers. Without, it ends with the pool.
            self.settings = settings.model_copy(
                update={"url": self._server.url, "trust_redis": True, "encryption_key": _keys(settings, data_dir)}
            )
            if data_dir is not None:
                self.settings = self.settings.in_folder(data_dir)
                # Or calls to a tool of an earlier run would wait out its grace period.
                self._server.wait_until_ready()
                with closing(Runner(self.settings)) as runner:
                    runner.call(forget_workers(runner.engine.ledger))
            if isinstance(tools, Assignment):
                assignments = [replace(tools, drain_seconds=_DRAIN_SECONDS)] * workers
                # Workers hold the lifeline too, so if this process is killed they can still record what they finish.
                self.supervisor = Supervisor(assignments, self.settings, [self._server.lifeline], stdout)
                stack.callback(self.supervisor.stop, _DRAIN_SECONDS + 10)
                self._server.wait_until_ready()
                self.supervisor.wait_until_ready()
            else:
                from toolpool_workers.worker import Worker

                assert found
                worker = Worker(found, self.settings)
                self._server.wait_until_ready()
                worker.start()
                stack.callback(worker.stop, _DRAIN_SECONDS)
            self._stack = stack.pop_all()

    def close(self) -> None:
        self._stack.close()

    def disown(self) -> None:
        self._server.disown()
        if self.supervisor:
            self.supervisor.disown()
