"""The files of Claude Desktop, Claude Code, Cursor, VS Code and Cline, as they are."""

import json
import shlex

import pytest

from tests.sources import scripted
from tests.sources.support import names
from toolpool import Pool, UsageError

SAY = {"result": {"content": "QUOTE"}}


@pytest.fixture
def entry(tmp_path):
    program, *arguments = scripted.command(tmp_path)
    return {"command": program, "args": arguments}


def saved(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))
    return path


def started_with(path):
    """The child's variables, further arguments and folder."""
    with Pool.local(path) as pool:
        return json.loads(pool.call("read", SAY).value)


@pytest.mark.parametrize(("name", "encoding"), [("MCP.JSON", "utf-8-sig"), ("mcp.jsonc", "utf-16")])
def test_comments_and_trailing_commas(tmp_path, entry, name, encoding):
    text = f'// See https://wiki.example\r\n{{"mcpServers": {{/* ours */ "wiki": {json.dumps(entry)},}},}}'
    (tmp_path / name).write_text(text, encoding)
    with Pool.local(tmp_path / name) as pool:
        assert names(pool) == {"read", "write"}


def test_vs_code(tmp_path, entry, monkeypatch):
    monkeypatch.setenv("MCP_INPUT_API_KEY", "typed")
    monkeypatch.setenv("HOME", "/home/ann")
    (tmp_path / ".env").write_text('\ufeff# Ours\r\nexport MY_A="a ${b}"\r\nMY_KEY=overridden\r\nMY_GONE=1\r\n')
    entry["args"] += [
        "${workspaceFolder}${/}x",
        "${workspaceFolderBasename}",
        "${userHome}",
        "~/y",
        "${input:zone}",
        80,
    ]
    env = {"MY_KEY": "${input:api-key}", "MY_PORT": 8.5, "MY_GONE": None}
    server = entry | {"type": "stdio", "envFile": "${workspaceFolder}/.env", "env": env, "dev": {"watch": "*"}}
    document = {"inputs": [{"id": "api-key"}, {"id": "zone", "default": "eu"}], "servers": {"wiki": server}}
    assert started_with(saved(tmp_path / ".vscode/mcp.json", document)) == [
        {"MY_A": "a ${b}", "MY_KEY": "typed", "MY_PORT": "8.5"},
        [f"{tmp_path}/x", tmp_path.name, "/home/ann", "/home/ann/y", "eu", "80"],
        str(tmp_path),
    ]


def test_cursor_takes_a_command_line_and_a_relative_env_file(tmp_path, entry):
    (tmp_path / ".env").write_text("MY_A=1")
    server = {"command": shlex.join([entry["command"], *entry["args"], "a b"]), "envFile": ".env"}
    path = saved(tmp_path / ".cursor/mcp.json", {"mcpServers": {"wiki": server}})
    assert started_with(path) == [{"MY_A": "1"}, ["a b"], str(tmp_path)]


def test_claude_codes_file_of_the_user_has_the_projects_servers(tmp_path, entry, monkeypatch):
    monkeypatch.chdir(tmp_path)
    project = {"mcpServers": {"own": entry | {"prefix": "own_"}}, "disabledMcpServers": ["off"]}
    projects = {str(tmp_path): project, "/other": {"mcpServers": {"other": entry}}}
    with Pool.local(
        saved(tmp_path / "home/.claude.json", {"mcpServers": {"off": entry}, "projects": projects})
    ) as pool:
        assert names(pool) == {"own_read", "own_write"}


def test_claude_codes_settings_of_the_user_narrow_a_projects_file(tmp_path, entry, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    monkeypatch.delenv("CLAUDE_CONFIG_DIR", raising=False)
    saved(home / ".claude/settings.json", {"permissions": {"deny": ["mcp__a__write"]}})
    saved(home / ".claude.json", {"projects": {str(tmp_path): {"disabledMcpServers": ["b"]}}})
    servers = {name: entry | {"prefix": f"{name}_"} for name in "ab"}
    with Pool.local(saved(tmp_path / ".mcp.json", {"mcpServers": servers})) as pool:
        assert names(pool) == {"a_read"}


def test_claude_codes_permissions_hold(tmp_path, entry):
    servers = {name: entry | {"prefix": f"{name}_", "options": {"*": {"approval": False}}} for name in "abcd"}
    saved(tmp_path / ".claude/settings.json", {"permissions": {"deny": ["mcp__a__write", "mcp__b", "Bash(rm *)"]}})
    local = {"disabledMcpjsonServers": ["c"], "permissions": {"ask": ["mcp__d__w*"]}}
    saved(tmp_path / ".claude/settings.local.json", local)
    with Pool.local(saved(tmp_path / ".mcp.json", {"mcpServers": servers})) as pool:
        assert names(pool) == {"a_read", "d_read", "d_write"}
        results = pool.run([{"name": name, "arguments": SAY} for name in ("d_read", "d_write")], on_approval="pending")
    assert [result.status for result in results] == ["ok", "pending"]


def test_a_helper_makes_the_headers(tmp_path):
    with scripted.serving() as server:
        helper = """echo "{\\"Authorization\\": \\"of-$CLAUDE_CODE_MCP_SERVER_NAME\\"}\""""
        wiki = {"type": "http", "url": server.url, "headers": {"X-Team": "blue"}, "headersHelper": helper}
        with Pool.local(saved(tmp_path / ".mcp.json", {"mcpServers": {"wiki": wiki}})) as pool:
            assert {"of-wiki", "blue"} <= set(pool.call("read", SAY).value.split())


@pytest.mark.parametrize(
    ("settings", "served"),
    [
        ({"disabledTools": ["write"], "only": ["*"], "prefix": "a_"}, {"a_read"}),
        ({"excludeTools": ["read"]}, {"write"}),
        ({"tools": ["read"], "only": ["read", "write"]}, {"read"}),
        ({"tools": ["*"], "disabledTools": [], "autoApprove": ["read"], "disabled": False}, {"read", "write"}),
        ({"enabled": False}, set()),
        ({"sandboxEnabled": True}, set()),
        ({"allowWrites": False}, set()),
        ({"blockedTools": ["write"]}, set()),
    ],
)
def test_a_setting_that_narrows_is_obeyed_or_its_server_is_left_out(tmp_path, entry, settings, served):
    servers = {"wiki": entry | settings, "other": entry | {"prefix": "other_", "only": "read"}}
    with Pool.local(saved(tmp_path / "cline_mcp_settings.json", {"mcpServers": servers})) as pool:
        assert names(pool) == served | {"other_read"}


@pytest.mark.parametrize(("name", "timeout"), [("cline_mcp_settings.json", 1), (".mcp.json", 1000)])
def test_a_timeout_is_in_its_editors_unit(tmp_path, entry, name, timeout):
    server = entry | {"timeout": timeout, "options": {"*": {"retries": 0}}}
    with Pool.local(saved(tmp_path / name, {"mcpServers": {"wiki": server}})) as pool:
        result = pool.call("read", {"silent": True}, deadline=20)
    assert result.status == "timeout" and "took too long" in result.text


@pytest.mark.parametrize(
    ("settings", "cure"),
    [
        ({"env": {"K": "${input:wiki-token}"}}, "Set MCP_INPUT_WIKI_TOKEN"),
        ({"args": ["${command:pick}"]}, "Only the editor knows"),
        ({"envFile": "missing.env"}, "Cannot read .*missing.env"),
        ({"cwd": "missing"}, "not a folder"),
        ({"disabledTools": "write"}, "disabledTools is a list"),
        ({"sandboxEnabled": True}, "cannot enforce sandboxEnabled"),
    ],
)
def test_what_cannot_be_served_names_its_cure(tmp_path, entry, settings, cure):
    with pytest.raises(UsageError, match=cure):
        Pool.local(saved(tmp_path / ".vscode/mcp.json", {"servers": {"wiki": entry | settings}}))
