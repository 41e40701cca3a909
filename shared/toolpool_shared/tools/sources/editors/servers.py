"""From an editor's file to sources."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

from toolpool_shared.errors import UsageError
from toolpool_shared.extras import needs_extra
from toolpool_shared.telemetry.logs import log
from toolpool_shared.tools.sources.constructors import mcp
from toolpool_shared.tools.sources.editors.helper import HeadersHelper
from toolpool_shared.tools.sources.editors.restrictions import OBEYED, Json, Restrictions
from toolpool_shared.tools.sources.editors.variables import Variables
from toolpool_shared.tools.sources.source import Source

with needs_extra("mcp"):
    import json5
    from dotenv import dotenv_values

    from toolpool_shared.tools.sources.mcp.source import McpSource
    from toolpool_shared.tools.sources.mcp.web import Address

_EXPANDED = ("command", "args", "env", "envFile", "cwd", "url", "serverUrl", "headers")
_READ = (*_EXPANDED, *OBEYED, "type", "transportType", "timeout", "headersHelper", "prefix", "only", "options")
_TRANSPORTS = ("", "stdio", "local", "http", "streamable-http", "streamablehttp", "sse")
_SHAPE = '{"mcpServers": {"NAME": {"command": "...", "args": [...]}}}'


class _Unserved(Exception):
    """A server that is left out, which costs the others nothing."""


def read_servers(path: Path) -> list[Source]:
    file, sources, reasons = _File(path), [], []
    for name, entry in file.entries.items():
        label = f"the MCP server {name} ({path.name})"
        try:
            if not (restrictions := Restrictions(name, entry, file.settings)).off:
                sources.append(file.source(name, entry, restrictions, label))
        except _Unserved as reason:
            log.warning("source_skipped", source=label, reason=str(reason))
            reasons.append(f"{name!r} is left out. {reason}")
        except UsageError as error:
            raise UsageError(f"{path}, server {name!r}: {error}") from None
    if not sources:
        raise UsageError(f"{path} has no server to start. {' '.join(reasons) or f'List one, as in {_SHAPE}.'}")
    return sources


def _parsed(path: Path) -> Json:
    try:
        data = path.read_bytes()
        document = json5.loads(data.decode(json.detect_encoding(data)))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not JSON: {str(error).replace('<string>:', 'line ')}.") from None
    return document if isinstance(document, dict) else {}


def _at(node: Any, *keys: str) -> Any:
    for key in keys:
        node = node.get(key) if isinstance(node, dict) else None
    return node


class _File:
    def __init__(self, path: Path) -> None:
        document, folder = _parsed(path), Path(os.path.abspath(path)).parent
        self._of_claude_code = path.name.lower() in (".mcp.json", ".claude.json")
        if folder.name in (".vscode", ".cursor") and folder.parent != Path.home():
            self._workspace = folder.parent
        else:
            self._workspace = folder if path.name.lower() == ".mcp.json" else Path.cwd()
        self._variables = Variables(self._workspace, document.get("inputs") or _at(document, "mcp", "inputs"))
        project = _at(document, "projects", str(self._workspace))  # in Claude Code's file of the user
        self.settings = [document, project] if isinstance(project, dict) else [document]
        if self._of_claude_code:
            beside = [self._workspace / ".claude" / name for name in ("settings.json", "settings.local.json")]
            own = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude") / "settings.json"
            self.settings += [_parsed(one) for one in (*beside, own) if one.exists()]
            if (of_user := Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home()) / ".claude.json").exists():
                self.settings.append(_at(_parsed(of_user), "projects", str(self._workspace)) or {})
        places = [_at(document, "mcp", "servers"), *map(document.get, ("servers", "mcpServers"))]
        lists = [one for one in (*places, _at(project, "mcpServers")) if one is not None]
        if not (lists and all(isinstance(one, dict) for one in lists)):
            raise UsageError(f"{path} must list MCP servers, as in {_SHAPE}.")
        self.entries: dict[str, Json] = {name: entry for one in lists for name, entry in one.items()}
        if odd := [name for name, entry in self.entries.items() if not isinstance(entry, dict)]:
            raise UsageError(f"{path}: {odd[0]!r} is not a server, as in {_SHAPE}.")

    def source(self, name: str, entry: Json, restrictions: Restrictions, label: str) -> Source:
        kind = str(entry.get("type") or entry.get("transportType") or "").lower()
        if restrictions.unmet:
            raise _Unserved(f"A worker cannot enforce {restrictions.unmet[0]}. Remove it to run the server without.")
        if kind not in _TRANSPORTS or str(entry.get("url")).startswith(("unix:", "pipe:", "ws")):
            raise _Unserved("Only stdio, streamable HTTP and SSE are supported.")
        if ignored := [key for key, value in entry.items() if value and key not in _READ]:
            log.warning("source_settings_ignored", source=label, settings=ignored)
        given = {key: self._variables.expand(entry.get(key)) for key in _EXPANDED}
        url = given["url"] or given["serverUrl"]
        if given["command"] and (not url or kind in ("", "stdio", "local")):
            server = self._child(given)
        else:
            server = {"url": url, "headers": given["headers"]}
            if url and (helper := entry.get("headersHelper")):
                told = {"CLAUDE_CODE_MCP_SERVER_NAME": name, "CLAUDE_CODE_MCP_SERVER_URL": str(url)}
                env = {**os.environ, "CLAUDE_PROJECT_DIR": str(self._workspace), **told}
                server["headers"] = HeadersHelper(str(helper), given["headers"] or {}, self._workspace, env)
        source = mcp(**server, prefix=entry.get("prefix"), only=entry.get("only"), options=self._options(entry))
        assert isinstance(source, McpSource)
        source._label = label
        source._selection.allows, source._selection.asks = restrictions.allows, restrictions.asks
        if isinstance(source._server, Address):
            source._server.sse = kind == "sse"
        return source

    def _child(self, given: Json) -> Json:
        command, arguments, env = _home(given["command"]), given["args"] or [], given["env"] or {}
        if not (isinstance(arguments, list) and isinstance(env, dict)):
            raise UsageError("args is a list of strings, and env maps names to strings.")
        cwd = self._workspace / str(_home(given["cwd"] or ""))
        if not cwd.is_dir():
            raise UsageError(f"Its cwd, {cwd}, is not a folder.")
        if given["envFile"]:
            try:
                found = self._workspace / str(_home(given["envFile"]))
                with found.open(encoding="utf-8-sig") as lines:
                    env = dotenv_values(stream=lines, interpolate=False) | env
            except (OSError, ValueError) as error:
                raise UsageError(f"Cannot read {found}: {getattr(error, 'strerror', 'it is not UTF-8')}.") from None
        if self._of_claude_code:
            env = {"CLAUDE_PROJECT_DIR": str(self._workspace)} | env
        # Cursor takes a whole command line as `command`.
        is_line = isinstance(command, str) and not (arguments or shutil.which(command) or (cwd / command).exists())
        return {
            "command": command if is_line else [command, *(_home(_text(one)) for one in arguments)],
            "env": {name: _text(value) for name, value in env.items() if value is not None},
            "cwd": cwd,
        }

    def _options(self, entry: Json) -> Any:
        options, timeout = entry.get("options") or {}, entry.get("timeout")
        if not (isinstance(timeout, int | float) and isinstance(options, dict)):
            return options
        # Cline counts seconds, up to an hour. Claude Code counts milliseconds, and ignores less than a second.
        seconds = timeout / 1000 if self._of_claude_code or timeout > 3600 else timeout
        general = options.get("*", {})
        return (
            options | {"*": {"timeout": seconds} | general} if seconds >= 1 and isinstance(general, dict) else options
        )


def _text(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, int | float) else value


def _home(word: Any) -> Any:
    return os.path.expanduser(word) if isinstance(word, str) and word.partition("/")[0] == "~" else word
