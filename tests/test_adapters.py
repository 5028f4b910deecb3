"""What each adapter launches, as plain decisions."""

import shlex

import pytest

from dpty import agents
from dpty.agents.base import Context

ID = "11111111-2222-4333-a444-555555555555"
OTHER = "99999999-2222-4333-a444-555555555555"
STORED = {
    f".claude/projects/-p/{ID}.jsonl": '{"type":"user"}',
    f".codex/sessions/2027/01/02/rollout-2027-01-02T00-00-00-{ID}.jsonl": '{"payload": {"cwd": "/tree"}}',
    f".grok/sessions/%2Fp/{ID}/updates.jsonl": "",
    f".gemini/tmp/p/chats/session-2027-01-02T00-00-{ID[:8]}.jsonl": '{"type":"gemini"}',
    f".copilot/session-state/{ID}/events.jsonl": "",
    f".cursor/chats/hash/{ID}/store.db": "",
    f".gemini/antigravity-cli/conversations/{ID}.db": "",
}


@pytest.fixture
def plan(tmp_path):
    for path, text in STORED.items():
        (tmp_path / path).parent.mkdir(parents=True)
        (tmp_path / path).write_text(text)

    def plan(line, **known):
        command = shlex.split(line.replace("ID", ID))
        agent, context = agents.identify(command), Context(cwd="/p", env={"HOME": str(tmp_path)}, **known)
        launch = agent.plan(command, context, agent.survey(command, context))
        launch.line = shlex.join(launch.argv).replace(ID, "ID").replace(launch.conversation or ID, "NEW")
        return launch

    return plan


@pytest.mark.parametrize(
    ("original", "relaunch"),
    [
        ("claude --model sonnet 'fix it'", "claude --resume ID --model sonnet"),
        ("claude --add-dir a 'b c'", "claude --resume ID --add-dir a 'b c'"),
        ("claude --add-dir=a 'fix it'", "claude --resume ID --add-dir=a"),
        ("claude --add-dir a -- '-fix it'", "claude --resume ID --add-dir a"),
        ("claude -c -w --tmux --verbose", "claude --resume ID --verbose"),
        (f"claude -r {OTHER} --fork-session -d api", "claude --resume ID -d api"),
        ("claude --session-id ID go", "claude --resume ID"),
        ("claude --brand-new value 'fix it'", "claude --resume ID --brand-new value"),
        ("env A=1 npx @anthropic-ai/claude-code@latest go", "env A=1 npx @anthropic-ai/claude-code@latest --resume ID"),
        ("codex -mo3 -c a=b go -i a.png b.png", "codex resume ID --no-daemon -C /p -mo3 -c a=b"),
        ("codex --no-daemon -C x resume --last go", "codex resume ID --no-daemon -C x"),
        (f"codex fork {OTHER} -p work go", "codex resume ID --no-daemon -C /p -p work"),
        ("node /lib/codex.js --worktree", "node /lib/codex.js resume ID --no-daemon -C /tree"),
        ("grok -s ID -w --ref main -m x go", "grok --resume ID -m x"),
        ("gemini -y fix it -e a b", "gemini --resume ID -y -e a b"),
        ("copilot --trust-folder -i go --allow-tool a b", "copilot --resume=ID --allow-tool a b"),
        ("cursor-agent --model x --continue go", "cursor-agent --resume ID --model x"),
        ("agy -i go --sandbox -c", "agy --conversation ID --sandbox"),
    ],
)
def test_a_relaunch_keeps_flags_and_drops_what_would_defeat_it(plan, original, relaunch):
    launch = plan(original, conversation=ID, launched=True)
    assert (launch.line, launch.notice) == (relaunch, None)


@pytest.mark.parametrize(
    ("original", "first"),
    [
        ("claude -w --model x go", "claude --session-id NEW -w --model x go"),
        ("claude --resume ID go", "claude --resume ID go"),
        ("claude -c", "claude -c"),
        ("codex go -m x", "codex --no-daemon go -m x"),
        ("codex --no-daemon", "codex --no-daemon"),
        ("grok go", "grok --session-id NEW go"),
        ("opencode ../dir --prompt go", "opencode ../dir --prompt go"),
    ],
)
def test_a_first_launch_adds_only_what_names_the_conversation(plan, original, first):
    assert plan(original).line == first


@pytest.mark.parametrize(
    ("original", "relaunch", "doubt"),
    [
        ("claude --brand-new value", "claude --resume ID --brand-new value", "kept 'value'"),
        ("claude --brand-new 'fix the bug'", "claude --resume ID --brand-new", "took 'fix the bug' for the prompt"),
    ],
)
def test_an_unknown_flag_never_changes_a_relaunch_silently(plan, original, relaunch, doubt):
    launch = plan(original, conversation=ID, launched=True)
    assert launch.line == relaunch and doubt in launch.notice


@pytest.mark.parametrize("name", ["claude", "codex", "grok", "gemini", "copilot", "cursor-agent", "agy"])
def test_a_missing_conversation_starts_afresh_with_a_notice(plan, name):
    launch = plan(name, conversation=OTHER, launched=True, prompt_sent=True)
    assert OTHER not in launch.line and launch.conversation != OTHER and "no longer exists" in launch.notice


def test_dropping_a_flag_never_feeds_the_prompt_to_another(plan):
    launch = plan(f"claude --add-dir a --resume {OTHER} go --verbose", conversation=OTHER, launched=True)
    assert launch.line == "claude --session-id NEW --add-dir a --verbose -- go"


@pytest.mark.parametrize(
    "line",
    [
        "claude mcp list",
        "claude -p go",
        "claude --help",
        "codex -m x exec go",
        "grok -p go",
        "gemini --acp",
        "opencode run go",
        "agy -p go",
    ],
)
def test_other_modes_are_not_conversations(line):
    assert not agents.identify(line.split()).is_conversation(line.split(), False)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("claude", "daemon remote-control rc remote bridge sync project self-hosted-runner"),
        ("grok", "share workspace v disk-usage"),
        ("opencode", "plug"),
        ("codex", "execpolicy tcp-tunnel git-credential responses-api-proxy"),
    ],
)
def test_subcommands_that_help_hides_are_not_prompts(name, words):
    assert [word for word in words.split() if agents.AGENTS[name].is_conversation([name, word], False)] == []


@pytest.mark.parametrize(
    ("env", "root"),
    [
        ({}, "/h/.cursor"),
        ({"XDG_CONFIG_HOME": "/x"}, "/x/cursor"),
        ({"XDG_CONFIG_HOME": "/x", "CURSOR_CONFIG_DIR": "/c"}, "/c"),
    ],
)
def test_cursors_chats_are_where_its_variables_say(env, root):
    assert agents.AGENTS["cursor-agent"].usual_root({"HOME": "/h"} | env) == root


@pytest.mark.parametrize(
    "line", ["vim claude", "sh -c claude", "bwrap claude", "less codex.js", "python -m gemini", "sh run.sh claude"]
)
def test_other_programs_are_not_agents(line):
    assert agents.identify(line.split()) is None


CODEX_ASKS = "  Would you like to run the following command?\n\n{}\n› 1. Yes, proceed (y)\n  2. No (esc)\n"
CLAUDE_ASKS = (
    "─" * 40 + "\n Bash command\n╌╌╌\n{}\n╌╌╌\n Do you want to proceed?\n ❯ 1. Yes\n   2. No\n{}\n esc to cancel\n"
)


@pytest.mark.parametrize(
    ("name", "screen", "summary"),
    [
        ("codex", CODEX_ASKS.format("  $ echo a\n\n  touch  b"), "run the following command?\n$ echo a\ntouch  b"),
        ("codex", CODEX_ASKS.format("  $ echo a\n  [… 49 lines] ^a view all"), None),
        ("claude", CLAUDE_ASKS.format(" │ echo a\n │\n │ touch b", ""), "Bash command\necho a\ntouch b"),
        ("claude", CLAUDE_ASKS.format(" │ touch b", " ↑ 4 more lines"), None),
        ("claude", CLAUDE_ASKS.format(" │ touch b", "").partition("╌╌╌\n")[2], None),
    ],
)
def test_a_dialog_is_summarised_whole_or_not_at_all(name, screen, summary):
    dialog = agents.AGENTS[name].dialog(screen)
    assert (dialog and dialog.summary) == summary


def test_a_command_that_quotes_a_dialog_hides_nothing():
    screen = CODEX_ASKS.format("  $ rm -r x\n" + CODEX_ASKS.format("  $ echo a"))
    assert "rm -r x" in agents.AGENTS["codex"].dialog(screen).summary


@pytest.mark.parametrize(
    ("line", "is_shared"),
    [
        ("/lib/claude.exe daemon run --origin transient", True),
        ("/share/claude/versions/2.1.358 daemon run", True),
        ("'claude bg-pty-host' --bg-pty-host x.sock", True),
        ("/bin/grok-native agent leader --no-exit-on-disconnect", True),
        ("claude 'daemon run'", False),
        ("grok agent stdio", False),
        ("other daemon run", False),
    ],
)
def test_servers_that_other_terminals_use_are_known(line, is_shared):
    assert any(agent.is_shared_server(shlex.split(line)) for agent in agents.AGENTS.values()) == is_shared
