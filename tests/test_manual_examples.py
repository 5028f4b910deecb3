"""The manual's examples, run as they are written. Each test sets the scene for a page, and checks what the page promises."""

import json
import queue
import re
import subprocess
import sys
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from tests.support.driver import until
from tests.support.manual import FENCE, ROOT, Page, examples

INTERRUPTED = {"then": "\x03", "status": 130}
NO_SCENE = ["commands.md", "coming-from-tmux.md", "configuration.md", "keepers.md"]


def furnish(dpty):
    """A project in ~/shop, and stand-ins for all that is not dpty. The machine's own systemd is never asked."""
    dpty.project = dpty.home / "shop"
    dpty.project.mkdir()
    (dpty.home / ".local/bin").mkdir(parents=True, exist_ok=True)
    dpty.env |= {"SHELL": "/bin/bash", "PATH": f"{dpty.env['PATH']}:{dpty.home}/.local/bin"}
    (dpty.home / ".bashrc").write_text("PS1='ready$ '\n")
    python = f"#!{sys.executable}\nimport sys\nsys.path.append({str(ROOT)!r})\n"
    dpty.script("claude", python + "from tests.support import stand_in\nstand_in.main()")
    dpty.script("python3", f'exec {sys.executable} "$@"')
    dpty.script("npm", 'echo "error: no items[0] to deploy"; echo "http://localhost:${PORT:-3000}"; exec cat')
    dpty.script("make", 'echo "made $*"; [ "$1" != lint ] || exit 2')
    dpty.script("loginctl", "true")
    dpty.script("busctl", "true")
    dpty.script("systemctl", 'case "$*" in *UnitPath*) echo ~/.config/systemd/user.control;; *) echo enabled;; esac')


@pytest.fixture
def read(dpty):
    furnish(dpty)
    return partial(Page, dpty)


@pytest.fixture
def real_agents(read, sandbox):
    """They come first on the sandbox's PATH."""


@pytest.fixture
def far(box):
    furnish(box.dpty)
    return box.dpty


def server(dpty, name, *options):
    dpty.new("npm", "run", "dev", options=["-n", name, *options])
    dpty.wait(name, "localhost")


def agent(dpty, name, prompt, **state):
    """Its turn is seen to begin."""
    (dpty.home / "hold").touch()
    dpty.new("claude", prompt, options=["-n", name])
    dpty.reach(name, activity="working")
    if state != {"activity": "working"}:
        (dpty.home / "hold").unlink()
    return dpty.reach(name, **state)


def test_every_page_with_examples_is_run():
    pages = {path.name for path in ROOT.glob("docs/*.md") if any(examples(path.read_text()))}
    assert pages == {*NO_SCENE, *re.findall(r'read\("docs/([\w-]+\.md)"', Path(__file__).read_text())}


@pytest.mark.parametrize(
    ("block", "complaint"),
    [
        ("sh\ndpty ls --wide", "exited 2"),
        ("sh\ndpty logs nobody | cat", "exited 1"),
        ("console\n$ dpty status\n1 done", "printed"),
        ("python\nimport dpty\ndpty.Client().sessions()", "AttributeError"),
    ],
    ids=["flag", "pipeline", "output", "python"],
)
def test_a_wrong_example_fails(dpty, read, block, complaint):
    (page := dpty.root / "wrong.md").write_text(f"```{block}\n```\n")
    with pytest.raises(AssertionError, match=complaint), read(page):
        pass


def test_the_readme(dpty, read, far):
    (dpty.home / "hold").touch()
    with read("README.md") as page:
        page.skip("pipx install .")  # tests/check-package installs it
        page.run("dpty attach first", seeing="ready$")
        page.run("dpty new -n fix", seeing="listening")
        dpty.reach("fix", attached=False)
        (dpty.home / "hold").unlink()
        page.until("dpty logs web")
        dpty.wait("web", "localhost")
        assert "localhost:3000" in page.run("dpty logs web")
        assert page.run("dpty run first") == "made test\n"
        dpty.reach("fix", requests=1, activity="waiting")
        assert re.search(r"fix .* waiting", page.run("dpty ls"))
        assert "rm -r build" in page.run("dpty requests")
        assert page.run("dpty ask") == "heard:what did you change?\n"
        assert "web:" in page.run("dpty grep")
        page.run("# choose a session", seeing="first")
        page.run("box:main", seeing="ready$")
        assert far.info("main")["status"] == "running"
        page.until("dpty resume --all")
        page.reboot()
        assert sorted(page.run("dpty resume --all").splitlines()) == ["resumed first", "resumed fix"]
    assert "heard:fix the checkout" in dpty("transcript", "fix")


@pytest.fixture
def phone():
    """The address of a stand-in for ntfy, and the messages that are posted there."""
    messages = queue.SimpleQueue()

    class Topic(BaseHTTPRequestHandler):
        def do_POST(self):
            messages.put(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Topic) as ntfy:
        threading.Thread(target=ntfy.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{ntfy.server_port}/topic", messages
        ntfy.shutdown()


def test_the_recipe_for_a_dev_box(dpty, read, far):
    with read("docs/recipes.md", part="Agents on a dev box") as page:
        page.run("box install")
        assert (far.home / ".config/systemd/user/dpty.service").exists()
        page.until("dpty ls")
        far.reach("fix", requests=1)
        assert "box:docs" in page.run("dpty ls")
        page.run("dpty attach", seeing="heard:update the guide")
    far.wait("fix", "heard:fix the checkout")


def test_the_recipe_for_a_dev_server(dpty, read):
    with read("docs/recipes.md", part="A dev server") as page:
        page.run("dpty logs", seeing="localhost:3000", **INTERRUPTED)
        page.run("dpty resume")
        dpty.wait("web", "localhost:4000")
    assert (dpty.info("web")["status"], dpty.info("web")["restart"]) == ("stopped", "on-failure")


def test_the_recipe_for_a_script(dpty, read, real_agents, sandbox):
    change = "git init -q && touch cart.py && git add cart.py && echo say:flaw > cart.py"
    subprocess.run(change, shell=True, cwd=dpty.project, env=dpty.env, check=True)
    with read("docs/recipes.md", part="A script that drives agents") as page:
        assert page.run('reviewed "add') == "heard:nothing\nheard:nothing\n"
    assert "Act on this review:\\nheard:flaw" in "".join(sandbox.requests())
    assert [info["status"] for info in dpty.sessions()] == ["stopped", "stopped"]


def test_the_recipe_for_a_phone(dpty, read, phone):
    url, messages = phone
    agent(dpty, "fix", "fix the checkout", activity="working")
    with read("docs/recipes.md", {"TOPIC_URL": url}, part="Alerts on a phone"):
        pass
    (dpty.home / "hold").unlink()
    assert messages.get(timeout=30) == "fix asks: Bash: rm -r build"
    (dpty.home / "hold").touch()
    dpty("approve")
    dpty.reach("fix", activity="working")
    (dpty.home / "hold").unlink()
    assert messages.get(timeout=30) == "fix finished"


def test_every_recipe_is_run():
    recipes = re.findall("^## (.*)", (ROOT / "docs/recipes.md").read_text(), re.MULTILINE)
    assert recipes == re.findall(r'"docs/recipes.md",.* part="([^"]+)"', Path(__file__).read_text())[: len(recipes)]


def test_sessions(dpty, read):
    (dpty.home / "hold").touch()
    with read("docs/sessions.md") as page:
        page.until("dpty ls")
        dpty.reach("docs", activity="working")
        (dpty.home / "hold").unlink()
        conversation = dpty.reach("docs", attention="done")["agent_session_id"]
        dpty.reach("lint", attention="failed")
        page.run("--model opus")
        assert dpty.info("docs")["agent_session_id"] == conversation
        until(lambda: len(dpty.sessions()) == 5)  # the one with --rm has gone
        page.until("dpty stop --all")
        assert (dpty.info("storefront")["status"], dpty.info("api")["status"]) == ("stopped", "running")
    assert dpty.sessions() == []


def test_reboots(dpty, read):
    agent(dpty, "docs", "update the guide", attention="done")
    server(dpty, "web", "--restart", "always")
    dpty.power_cut()
    with read("docs/reboots.md") as page:
        assert "dpty.service resumes lost sessions" in page.run("dpty doctor")


def test_terminals(dpty, read):
    with read("docs/terminals.md") as page:
        page.run("dpty attach  ", seeing="ready$")
    assert [info["name"] for info in dpty.sessions()] == ["work", "main"]


@pytest.mark.parametrize("name", NO_SCENE)
def test_pages_that_need_no_scene(dpty, read, name):
    dpty.script("man", f'test -f {ROOT}/man/"$1".1')
    with read(f"docs/{name}"):
        pass
    dpty.new("cat")  # which reads the page's config


def test_agents(dpty, read):
    dpty.script("acme", 'echo "acme $*"; exec cat')
    with read("docs/agents.md") as page:
        page.run("dpty new -n docs", seeing="heard:update the guide")
    dpty.wait("mine", "acme --resume 1234")
    assert "update the guide" in dpty("transcript", "docs")


def test_requests(dpty, read):
    agent(dpty, "fix", "fix the checkout", requests=1)
    with read("docs/requests.md"):
        pass
    dpty.wait("fix", "heard:fix")


def test_attention(dpty, read):
    for name in ("one", "two"):
        agent(dpty, name, "fix the checkout", attention="request")
    agent(dpty, "docs", "update the guide", attention="done")
    with read("docs/attention.md") as page:
        page.until("[agents.shell]")
        dpty("forget", "-f", "one", "two", "docs")
        api = agent(dpty, "api", "update the guide", activity="working")
        until((dpty.folder(api["id"]) / "turn").exists)
        page.reboot()


def test_asking(dpty, read):
    dpty.script("git", "echo the change")
    with read("docs/asking.md") as page:
        assert page.run("--last") == "heard:the change\n"
        assert page.run("session.ask") == "heard:what does this project do?\n"
    assert (dpty.project / "review.md").read_text() == "heard:the change\n"


def test_shells(dpty, read):
    with read("docs/shells.md") as page:
        assert page.run("--command -1") == "made test\n"
        assert page.run("session.run").startswith("0 made test\n")
    assert (dpty.project / "result.txt").read_text() == "made test\n"


def test_searching(dpty, read):
    server(dpty, "web")
    server(dpty, "api")
    with read("docs/searching.md") as page:
        assert len(page.run("import dpty").splitlines()) == 2


def test_scripting(dpty, read):
    dpty.new("bash", options=["-n", "build"])
    dpty.new("claude", options=["-n", "work"])
    (dpty.project / "prompt.txt").write_text("two\nlines\n")
    with read("docs/scripting.md") as page:
        assert "\n42\n" in page.run("dpty screen calc")
        page.run("dpty events -f", seeing='"start"', **INTERRUPTED)
        assert "heard:update the guide" in page.run("import dpty")
    assert "status 0" in (dpty.project / "build.log").read_text()


def test_pipe_mode(dpty, read, real_agents):
    with read("docs/pipe-mode.md") as page:
        assert any("result" in json.loads(line) for line in page.run("dpty attach app").splitlines())


def test_mcp(dpty, read, real_agents):
    with read("docs/mcp.md") as page:
        page.skip("pipx install")
    assert json.loads((dpty.home / ".claude.json").read_text())["mcpServers"]["dpty"]["args"] == ["mcp"]


def test_the_skill(dpty, read):
    dpty.script("git", "echo the change")
    dpty.script("npm", "echo error; echo listening on 3000; exec cat")
    with read("docs/skills/dpty/SKILL.md", {"-- codex": "-- claude"}) as page:
        assert page.run("--last") == "heard:the change\n"


def test_ssh(dpty, read, far):
    with read("docs/ssh.md") as page:
        page.skip("login.sh")  # it is typed in a session
    assert far.info("main")["status"] == "running"


def test_hosts(dpty, read, far):
    (far.home / "proj").mkdir()
    agent(dpty, "laptop-job", "update the guide", activity="idle")
    with read("docs/hosts.md") as page:
        page.until("dpty.Client")
        far("forget", "-f", "work")


def test_all_hosts(dpty, read, network, far):
    network.host("build")
    for host in ("box", "build"):
        dpty("-H", host, "ls")  # on a busy machine, logging in may take all the time that --all-hosts allows
    for name in ("one", "two"):
        agent(far, name, "fix the panic", attention="request")
    agent(dpty, "docs", "update the guide", attention="done")
    with read("docs/all-hosts.md", {"me@build": "build"}) as page:
        page.run("dpty events", seeing="box:", **INTERRUPTED)


def test_the_json_of_a_notification_has_the_real_keys(dpty, read):
    (shown,) = (
        json.loads(text)
        for language, text in FENCE.findall((ROOT / "docs/configuration.md").read_text())
        if language == "json"
    )
    dpty.configure(f'notify_cmd = "{dpty.script("note", "cat > ~/part; mv ~/part ~/told")}"')
    dpty.new("claude", "fix the checkout")
    until((dpty.home / "told").exists)
    told = json.loads((dpty.home / "told").read_text())
    assert (shown.keys(), shown["request"].keys()) == (told.keys(), told["request"].keys())
