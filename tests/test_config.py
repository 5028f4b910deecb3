import pytest

from dpty.errors import InvalidInput
from dpty.store import config

CLEAN = 'scrollback_lines = 50\ndetach_key = "ctrl-b"\n\n[agents.claude]\nrestart = "on-failure"\n'


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "dpty").mkdir()

    def load(text):
        (tmp_path / "dpty/config.toml").write_bytes(text.encode() if isinstance(text, str) else text)
        return config.load()

    return load


def test_defaults_and_overrides(load):
    keys = ("parked_deadline_ms", "journal_max_bytes", "connect_timeout_ms", "scrollback_lines", "detach_key")
    assert [load("").get("codex", key) for key in keys] == [600000, 64000000, 4000, 10000, "ctrl-\\"]
    assert [load("").get("grok", key) for key in keys] == [120000, 67108864, 10000, 10000, "ctrl-\\"]
    settings = load("parked_deadline_ms = 1\n[agents.codex]\nparked_deadline_ms = 0")
    assert [settings.get(kind, "parked_deadline_ms") for kind in ("claude", "codex", "shell")] == [1, 0, 1]
    keys = ("continue_prompt", "alerts", "switch_key", "shell_integration")
    assert [load("").get("claude", key) for key in keys] == [None, "notify", "none", True]
    settings = load('continue_prompt = "go on"\nalerts = "Bell"\nswitch_key = "ctrl-]"\nshell_integration = false')
    assert [settings.get("claude", key) for key in keys] == ["go on", "bell", "ctrl-]", False]
    assert load('hosts = ["box", "me@Build", "box"]').get("", "hosts") == ["box", "me@Build"]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN,
        CLEAN.replace("on-failure", "On_Failure").replace("claude", "Claude"),
        CLEAN.replace("scrollback_lines", "Scrollback-Lines").replace("50", "5e1"),
    ],
    ids=["CRLF", "CR", "byte-order mark", "values in another case", "keys in another case"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, text):
    assert load(text).table == load(CLEAN).table


@pytest.mark.parametrize(
    ("text", "mend"),
    [
        ("scrolback_lines = 5", "unknown key scrolback_lines; did you mean scrollback_lines"),
        ('[agents.x]\nresume_command = "x"', "agents.x.resume_command; did you mean resume_cmd"),
        ('[claude]\nrestart = "never"', r"did you mean \[agents.claude\]"),
        ('[agent.claude]\nrestart = "never"', "did you mean agents"),
        ('journal_max_bytes = "64MB"', "journal_max_bytes: '64MB' is not a whole number.*like journal_max_bytes = "),
        ("scrollback_lines = true", "scrollback_lines: True is not a whole number"),
        ("scrollback_lines = -1", "from 0 to 1000000"),
        ('agents_may_approve = "no"', "agents_may_approve: 'no' is not true or false"),
        ('alerts = "loud"', "alerts: unknown kind of alert 'loud'; use notify, bell or none"),
        ("continue_prompt = true", "continue_prompt: True is not text"),
        ('continue_prompt = "go\\u001b"', "continue_prompt: .*escape character"),
        ('switch_key = "f1"', "switch_key: 'f1' cannot be"),
        ("switch_key = 'C-backslash'", "switch_key and detach_key are the same key;"),
        ('switch_key = "ctrl-b"\n[agents.codex]\ndetach_key = "^B"', "are the same key for codex"),
        ('hosts = "box"', r"hosts: 'box' is not a list of names; write it like hosts = \["),
        ('hosts = ["-oProxyCommand=x"]', "hosts: .*would be read as an option"),
        ('hosts = ["box -p 2222"]', "hosts: .*holds a space"),
        ('[agents.claude]\nhosts = ["box"]', "agents.claude.hosts: this is not for one kind"),
        ("detach_key = 2", "detach_key: 2 is not text"),
        ('detach_key = "ctrl-\\"', "single quotes"),
        ("detach_key = “ctrl-b”", "line 1.*straight quotes"),
        ('restart = "sometimes"', "restart: unknown restart policy"),
        ('resume_cmd = "x {id}"', r"move it under \[agents.KIND\]"),
        ('notify_cmd = "say\xa0done"', "notify_cmd: .*no-break space"),
        ("scrollback_lines =\xa05", "line 1.*no-break space"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        ("#" * (2 << 20), "over 1 MiB"),
    ],
    ids=range(27),
)
def test_a_mistake_names_the_file_the_key_and_the_mend(load, text, mend):
    with pytest.raises(InvalidInput, match=f"config.toml: .*{mend}"):
        load(text)


def test_a_bad_config_refuses_new_sessions_but_not_the_way_out_of_old_ones(dpty):
    session = dpty.new("cat")
    dpty.configure("nonsense")
    assert "config.toml" in dpty.error("new", "-d")
    dpty("stop", session)
    assert [info["status"] for info in dpty.sessions()] == ["stopped"]
