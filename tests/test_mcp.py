"""`dpty mcp`, with the SDK's own client, and with the real claude and codex as its clients."""

import contextlib
import json
import re
import subprocess
from pathlib import Path

import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

from dpty.console.mcp.tools import MOST_CHARACTERS
from tests.support.driver import BASH, DPTY, cmdline, python, until
from tests.test_ask import install_agent
from tests.test_real_agents import type_into_shell

ASKING = r"printf '\033]7501;state=blocked:kind=permission\033\\'; exec cat"
WHOLE = {"takeover": False, "dropped_bytes": 0}


class Tools:
    def __init__(self, portal, client):
        self.portal, self.client = portal, client

    def start(self, tool, **arguments):
        return self.portal.start_task_soon(self.client.call_tool, tool, arguments)

    def __call__(self, tool, **arguments):
        result = self.start(tool, **arguments).result()
        assert not result.is_error, result.content[0].text
        return json.loads(result.content[0].text)

    def error(self, tool, **arguments):
        result = self.start(tool, **arguments).result()
        assert result.is_error, result.content[0].text
        return result.content[0].text

    def pages(self, tool, **arguments):
        found = [self(tool, cursor=0, **arguments)]
        while found[-1].get("more", found[-1]["cursor"]):
            found.append(self(tool, cursor=found[-1]["cursor"], **arguments))
        assert all(len(page.get("text", "")) <= MOST_CHARACTERS for page in found)
        return found


@contextlib.contextmanager
def connected(dpty, **env):
    server = StdioServerParameters(command=DPTY, args=["mcp"], env=dpty.env | env, cwd=dpty.project)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(server)) as client:
        yield Tools(portal, client)


@pytest.fixture
def tools(dpty):
    with connected(dpty) as tools:
        yield tools


def calls(dpty):
    return [process for process in dpty.processes() if cmdline(process)[-1:] == ["dpty.console.mcp.tools"]]


def test_there_are_few_tools_and_bad_input_gets_a_reason(tools):
    listed = {tool.name: tool for tool in tools.portal.call(tools.client.list_tools).tools}
    assert sorted(listed) == [
        "ask",
        "grep",
        "list",
        "new",
        "read",
        "run",
        "screen",
        "send",
        "stop",
        "transcript",
        "wait",
    ]
    assert all(tool.description and "context" not in tool.input_schema["properties"] for tool in listed.values())
    assert "no session 'nobody'" in tools.error("screen", session="nobody")
    assert "session" in tools.error("screen")
    assert "at most 3600" in tools.error("wait", session="nobody", timeout=1e9)
    assert "not a cursor" in tools.error("list", cursor=-1)


def test_a_session_outlives_the_server_and_a_person_can_type_its_password(dpty):
    (dpty.project / "json.py").write_text("raise SystemExit('a file of the project was imported')")
    with connected(dpty) as tools:
        tools("new", name="login", command=["bash", "-c", 'read -sp Password: word; echo "got ${#word}"; exec cat'])
        assert not tools("wait", session="login", pattern="Password:")["timed_out"]
        tools.start("wait", session="login", timeout=600)
        until(lambda: calls(dpty))
    until(lambda: not calls(dpty))
    dpty.attach("login").type("secret\r")
    with connected(dpty) as tools:
        tools("wait", session="login", pattern="got 6")
        tools("send", session="login", text="123")
        until(lambda: tools("screen", session="login")["screen"].split() == ["Password:got", "6", "123", "123"])
        assert [(each["name"], each["attached"]) for each in tools("list")["sessions"]] == [("login", True)]
        assert tools("stop", session="login")["status"] == "stopped"


@pytest.mark.parametrize(
    "form", ["\033[31m{}é\033[0m\n", "\033[31m{}é\033[0m,", "\t\t{}é\n"], ids=["lines", "one line", "tabs"]
)
def test_read_gives_all_the_output_in_bounded_pages(dpty, tools, form):
    dpty.wait(session := dpty.new(*python(f"print(''.join(map({form!r}.format, range(4000))))")))
    pages = tools.pages("read", session=session)
    assert re.findall(r"(\d+)é", "".join(page["text"] for page in pages)) == [*map(str, range(4000))]
    latest = tools("read", session=session)
    assert "3999é" in latest["text"] and latest["cursor"] == pages[-1]["cursor"]
    assert tools("read", session=session, cursor=latest["cursor"])["text"] == ""


def test_run_gives_output_and_status_within_bounds(tools):
    shell = tools("new", command=BASH)["id"]
    done = tools("run", session=shell, command="word='é\t!'\necho \"$word\" | tr '\t' -; (exit 3)")
    assert done == {"output": "é-!\n", "exit_code": 3, "timed_out": False, "cursor": None} | WHOLE
    long = tools("run", session=shell, command="seq 100000")
    assert re.fullmatch(r"1\n2\n.*bytes left out.*\n100000\n", long["output"], re.DOTALL)
    assert len(long["output"]) <= MOST_CHARACTERS
    assert "\n1\n2\n3\n" in "\n" + tools("read", session=shell, cursor=long["cursor"])["text"]
    slow = tools("run", session=shell, command="printf Password:; read -r word; echo got $word", timeout=2)
    assert (slow["output"].strip(), slow["exit_code"], slow["timed_out"]) == ("Password:", None, True)
    assert "nothing was typed" in tools.error("run", session=shell, command="true")
    tools("send", session=shell, text="it")
    assert not tools("wait", session=shell, pattern="got it")["timed_out"]


@pytest.mark.parametrize("times_out", [False, True])
def test_run_says_when_a_takeover_may_have_cost_it_output(dpty, tools, times_out):
    shell, line = tools("new", command=BASH)["id"], "touch begun; until test -e go; do sleep 0.02; done"
    call = tools.start("run", session=shell, command=line, timeout=8 if times_out else 45)
    until((dpty.project / "begun").exists)
    dpty.replace_keeper(shell)
    if not times_out:
        (dpty.project / "go").touch()
    result = json.loads(call.result().content[0].text)
    assert (result["takeover"], result["timed_out"]) == (True, times_out)


def test_grep_and_its_cursor_give_each_match_once(dpty, tools):
    dpty.wait(dpty.new("seq", "-f", "Line %g", "400"))
    dpty.wait(other := dpty.new(*python("print('line.' + 'x' * 50_000)")))
    pages = tools.pages("grep", pattern=r"^line \d", ignore_case=True)
    assert len(pages) > 1
    assert [each["line"] for page in pages for each in page["matches"]] == [f"Line {n}" for n in range(1, 401)]
    (match,) = tools("grep", pattern="line.", fixed=True, session=other)["matches"]
    assert len(match["line"]) < 600


def test_a_long_reply_comes_in_parts(dpty, tools):
    install_agent(dpty)
    session, prompt = tools("new", command=["claude"])["id"], " ".join(map(str, range(8000)))
    first = tools("ask", session=session, text=prompt)
    pages = tools.pages("transcript", session=session, last=True)
    assert first.items() <= pages[0].items()
    assert "".join(page["text"] for page in pages) == f"heard:{prompt}"
    assert "".join(page["text"] for page in tools.pages("transcript", session=session)) == dpty("transcript", session)
    (dpty.project / "hold").touch()
    assert tools("ask", session=session, text="slow", timeout=1)["timed_out"]


def test_a_slow_call_blocks_no_other_and_ends_when_it_is_cancelled(dpty, tools):
    session = dpty.new("sh", "-c", f"echo {'a' * 60}; exec cat")
    slow = tools.start("wait", session=session, pattern="(a+)+b", timeout=600)
    until(lambda: [each for each in calls(dpty) if each.cpu_times().user > 0.5])
    assert tools("wait", session=session, timeout=0.1)["timed_out"]
    assert not slow.done()
    slow.cancel()
    until(lambda: not calls(dpty))


def test_nothing_is_typed_at_a_request_even_where_agents_may_approve(dpty, tools):
    dpty.configure("agents_may_approve = true")
    dpty.wait(session := dpty.new("sh", "-c", ASKING), "--activity", "waiting")
    for typed in ({"text": "y"}, {"text": ""}, {"keys": ["enter"]}, {"keys": ["escape"]}):
        assert "waiting for a person" in tools.error("send", session=session, **typed)
    assert dpty("screen", session).strip() == ""
    install_agent(dpty)
    assert "could grant a request" in tools.error("send", session=dpty.new("claude"), keys=["1"])


def test_a_prompt_does_not_take_a_persons_draft_along(dpty, tools):
    install_agent(dpty)
    dpty("send", session := dpty.new("claude"), "--no-enter", "half")
    assert "nothing was typed" in tools.error("send", session=session, text="one")
    assert "whole prompt" in tools.error("send", session=session, text="")
    dpty("send", session, "-k", "ctrl-u")
    dpty.wait(session, "--screen", "Try this")
    tools("send", session=session, text="one")
    until(lambda: "heard:one" in dpty("transcript", session))


def test_a_shell_that_the_tools_made_cannot_approve(dpty, tools):
    dpty.wait(asking := dpty.new("sh", "-c", ASKING), "--activity", "waiting")
    shell = tools("new", command=BASH)["id"]
    tools("send", session=shell, text=f"dpty send {asking} -k y; echo status $?")
    dpty.wait(shell, r"status \d")
    assert "started by an agent" in dpty("screen", shell)


def test_an_agent_cannot_type_into_or_stop_its_own_session(dpty):
    own = dpty.shell()
    with connected(dpty, DPTY_OWNER=own) as tools:
        assert "your own session" in tools.error("run", session=own, command="true")
        for tool, arguments in {"send": {"text": "typed"}, "ask": {"text": "typed"}, "stop": {}}.items():
            assert "your own session" in tools.error(tool, session=own, **arguments)
        assert tools("screen", session=own)["screen"].split() == ["ready$"]


def test_without_the_extra_one_line_says_how_to_install_it():
    source = "import sys; sys.modules['mcp'] = None; sys.argv[1:] = ['mcp']; from dpty.__main__ import main; main()"
    done = subprocess.run(python(source), capture_output=True, text=True, stdin=subprocess.DEVNULL)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout, "[mcp]'" in line) == (1, "", True)


SET_UP = {
    "claude": "claude mcp add --scope user dpty -- dpty mcp",
    "codex": "codex mcp add dpty -- dpty mcp",
    "grok": "grok mcp add dpty -- dpty mcp",
    "gemini": "gemini mcp add --scope user dpty dpty mcp",
    "copilot": "copilot mcp add dpty -- dpty mcp",
    "opencode": "opencode mcp add dpty -- dpty mcp",
}
PERMITTED = {"claude": ["--allowedTools=mcp__dpty"], "codex": ["--yolo"]}


def set_up(dpty, line):
    done = subprocess.run(
        [*dpty.prefix, *line.split()], env=dpty.env, cwd=dpty.project, capture_output=True, text=True, timeout=90
    )
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def have_called(dpty, sandbox, session, tool, /, **arguments):
    """What the model was then sent."""
    until(
        lambda: (
            dpty("ask", session, "say:ready")
            and "mcp__dpty" in (dpty.home / "tools").read_text() + sandbox.requests()[-1]
        )
    )
    is_codex = dpty.info(session)["kind"] == "codex"
    call = [tool, arguments, "mcp__dpty"] if is_codex else [f"mcp__dpty__{tool}", arguments]
    (dpty.home / tool).write_text(json.dumps(call))
    assert dpty("ask", session, f"call:{tool}", "--timeout", "60") == "heard:result\n"
    return sandbox.requests()[-1].rpartition(f"call:{tool}")[2]


@pytest.mark.parametrize("agent", SET_UP)
def test_the_manuals_line_makes_each_agent_start_the_server(dpty, sandbox, agent):
    assert f"`{SET_UP[agent]}`" in (Path(__file__).parents[1] / "docs/mcp.md").read_text()
    dpty.script("spy", f'tee -a {dpty.home}/heard | {DPTY} "$@"').replace(dpty.bin / "dpty")
    set_up(dpty, SET_UP[agent])
    dpty.new(agent)
    until(lambda: (dpty.home / "heard").exists() and "tools/list" in (dpty.home / "heard").read_text(), 90)


@pytest.mark.parametrize("agent", PERMITTED)
def test_a_real_agent_gets_a_terminal_that_outlives_it(dpty, sandbox, agent):
    set_up(dpty, SET_UP[agent])
    session = dpty.new(agent, *PERMITTED[agent])
    assert "running" in have_called(dpty, sandbox, session, "new", name="made", command=BASH)
    assert "sum 42" in have_called(dpty, sandbox, session, "run", session="made", command="echo sum $((40 + 2))")
    assert "your own session" in have_called(dpty, sandbox, session, "stop", session=session)
    dpty("stop", session)
    assert dpty.info("made")["status"] == "running"


def test_a_codex_on_the_shared_server_knows_its_own_session(dpty, sandbox):
    set_up(dpty, SET_UP["codex"])
    first = type_into_shell(dpty, ["codex", "--yolo"])
    dpty("ask", first, "say:one")
    second = type_into_shell(dpty, ["codex", "--yolo"])
    assert "your own session" in have_called(dpty, sandbox, second, "stop", session=second)
    assert "heard:two" in have_called(dpty, sandbox, second, "ask", session=first, text="say:two")
    dpty.power_cut()  # the server outlives a stop on purpose
