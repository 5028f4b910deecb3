"""Commands that talk to agents, and answer them."""

from __future__ import annotations

from dpty.api.client import Client
from dpty.console import options
from dpty.console.commands import all_hosts_option, everywhere
from dpty.console.declarations import Declarations, argument, option
from dpty.console.options import session_argument
from dpty.console.output import give_up
from dpty.errors import Conflict, DptyError, NotFound, TimedOut

command = Declarations()


@command('dpty ask work "what changed today?"\ngit diff | dpty ask reviewer - --timeout 600')
@session_argument()
@argument("text", nargs=-1, required=True)
@option("--timeout", metavar="S", type=float, help="Give up after this many seconds. The turn goes on.")
@option("--json", "as_json", is_flag=True, help="Print a JSON object.")
def ask(id: str, text: tuple[str, ...], timeout: float | None, as_json: bool) -> int:
    """Send an agent a prompt, and print its whole reply.

    A TEXT of - reads stdin. Waits through permission requests. Exits 124 on time-out, and 125 if the turn is
    interrupted or fails, the session ends, or it is not an agent.
    """
    from dpty.console import replies

    try:
        replies.ask(Client().get(id), " ".join(text), timeout, as_json)
    except (TimedOut, NotFound, Conflict) as error:
        return give_up(error)
    return 0


@command("dpty transcript work\ndpty transcript work --last > answer.md")
@session_argument()
@option("--last", is_flag=True, help="Only the reply of the latest turn.")
@option("--json", "as_json", is_flag=True, help="Print a JSON array, or with --last an object.")
def transcript(id: str, last: bool, as_json: bool) -> None:
    """Print an agent's conversation, whether it runs or not."""
    from dpty.console import replies

    (replies.write_last if last else replies.write_transcript)(Client().get(id), as_json)


@command("dpty requests work")
@session_argument(required=False)
@options.json_option
@all_hosts_option
def requests(id: str | None, as_json: bool, all_hosts: bool) -> int:
    """List open permission requests."""
    from dpty.console import listing

    if all_hosts:
        return everywhere(id).requests(as_json)
    listing.requests(id, as_json)
    return 0


@command("dpty approve 3f9a1c07-5be201\ndpty approve work")
@options.request_argument
def approve(request: str | None) -> None:
    """Grant one permission request, once.

    Takes its id, a prefix of that, or a session with one open request; with none, the only request that is open.
    Without a whole id, prints what was answered.
    """
    from dpty.console import listing

    listing.answered("approved", Client().approve(request))


@command('dpty deny 3f9a1c07-5be201 -m "use the staging database"\ndpty deny work')
@options.request_argument
@option("-m", "--message", "why", metavar="WHY", help="Tell the agent why.")
def deny(request: str | None, why: str | None) -> None:
    """Refuse a permission request, named as for approve."""
    from dpty.console import listing

    listing.answered("denied", Client().deny(request, why))


@command('dpty tag-agent "$DPTY_SESSION" < hook.json', "tag-agent")
@session_argument()
@argument("agent_id", required=False)
def tag_agent(id: str, agent_id: str | None) -> None:
    """Record the agent's conversation id for the next resume.

    Without AGENT_ID, reads a hook's JSON on stdin. Prints nothing.
    """
    Client().get(id).tag(options.id_from_hook() if agent_id is None else agent_id)


@command("claude mcp add --scope user dpty -- dpty mcp")
def mcp() -> None:
    """Serve sessions to an agent, as an MCP server on stdio."""
    try:
        from dpty.console.mcp import server
    except ImportError as error:
        mend = "in dpty's clone, run pipx install --force '.[mcp]', or the like for your installer"
        raise DptyError(f"the MCP SDK is missing or too old ({error.name}); {mend}") from None
    server.serve()
