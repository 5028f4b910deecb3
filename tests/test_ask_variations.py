"""`ask` with real agents as people set them up: first prompts, hooks, their own commands, and `dpty deny`."""

import json
import re

import pytest

from tests.support.driver import until
from tests.test_ask_real_agents import ASKING, finish, is_with_model, said
from tests.test_real_agents import command, every_agent

pytestmark = pytest.mark.usefixtures("sandbox")


@every_agent
def test_the_reply_to_a_launchs_own_prompt_is_not_ours(dpty, sandbox, agent):
    session = dpty.new(*command(agent, "hold:first"))
    ask = dpty.start("ask", session, "say:second")
    until(lambda: is_with_model(sandbox, "hold:first"), 90)
    dpty.run("wait", session, "--timeout", "2", status=124)  # long enough for the prompt to be typed too early
    sandbox.release()
    assert finish(ask) == (0, "heard:second\n", "")


@pytest.mark.parametrize(
    ("agent", "verb", "expected"),
    [("claude", "approve", 0), ("claude", "deny", 0), ("codex", "approve", 0), ("codex", "deny", 125)],
)
def test_an_ask_names_a_request_and_follows_its_answer(dpty, agent, verb, expected):
    session = dpty.new(agent, *ASKING.get(agent, []))
    ask = dpty.start("ask", session, "narrate:file")
    (request,) = until(dpty.requests)
    until(lambda: b"touch file" in ask.stderr.readline())
    dpty(verb, request["id"])
    assert finish(ask)[:2] == (expected, "" if expected else "about:file\n\nheard:result\n")


def test_a_users_own_command_and_stop_hook_are_part_of_the_turn(dpty):
    hook = dpty.script("again", "test -e asked && exit; touch asked; sleep 2; echo say:more >&2; exit 2")
    (dpty.home / ".claude/commands").mkdir(parents=True)
    (dpty.home / ".claude/commands/mine.md").write_text("say:$ARGUMENTS")
    hooks = {"Stop": [{"hooks": [{"type": "command", "command": str(hook)}]}]}
    (dpty.home / ".claude/settings.json").write_text(json.dumps({"hooks": hooks}))
    session = dpty.new("claude")
    assert dpty("ask", session, "/mine word") == "heard:word\n\nheard:more\n"
    assert said(dpty, session) == [("user", "/mine word"), ("assistant", "heard:word"), ("assistant", "heard:more")]


@pytest.mark.parametrize(
    ("words", "sign"),
    [
        (["claude", "--permission-mode", "manual", "--allowedTools=Bash"], "compact_boundary"),
        (["codex", "--yolo"], '"compacted"'),
    ],
    ids=["claude", "codex"],
)
def test_a_turn_goes_on_through_a_compaction(dpty, words, sign):
    session = dpty.new(*words)
    dpty("ask", session, "say:one")
    (dpty.home / "full").touch()
    call = ["Bash", {"command": "true"}] if words[0] == "claude" else ["exec_command", {"cmd": "true"}]
    (dpty.home / "once").write_text(json.dumps(call))
    assert re.fullmatch(r"heard:\w+\n", dpty("ask", session, "call:once", "--timeout", "60"))
    (record,) = dpty.home.glob(f".{words[0]}/**/*{dpty.info(session)['agent_session_id']}.jsonl")
    assert sign in record.read_text()
    assert [text for role, text in said(dpty, session) if role == "user"] == ["say:one", "call:once"]


@every_agent
def test_a_prompt_may_name_a_file_and_end_in_anything(dpty, agent):
    (dpty.project / "notes.txt").write_text("some notes")
    session = dpty.new(agent)
    assert dpty("ask", session, "read @notes.txt and $HOME, say:one").startswith("heard:")
    endings = {"claude": ["C:\\", ":smile"], "codex": ["@notes.txt", "$"], "opencode": ["@notes.txt"]}
    for number, ending in enumerate(endings.get(agent, ["C:\\"])):
        answer = json.loads(dpty("ask", session, prompt := f"say:{number} {ending}", "--json"))
        assert (answer["prompt"].strip(), answer["text"]) == (prompt, f"heard:{number}")


def test_a_prompt_is_known_when_claude_respells_it(dpty):
    assert dpty("ask", dpty.new("claude"), "say:one cafe\u0301 \u095b x\ufe0f") == "heard:one\n"
