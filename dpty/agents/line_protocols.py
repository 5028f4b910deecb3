"""Permission requests in the JSON-lines protocols of headless agents: stream-json, app-server and ACP."""

from __future__ import annotations

import json

from dpty.agents.summaries import describe, describe_tool
from dpty.values import Value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# A line with none of these words is not parsed at all.
MARKS = (b"can_use_tool", b"Approval", b"request_permission", b"elicitation", b"requestUserInput")
OTHER_MARKS = (
    b"control_cancel_request",
    b"serverRequest",
    b"fileChange",
    b'"tool_call',
    b'"result"',
    b"turn/completed",
)
ID_MARKS = (b'"id"', b'"request_id"')
_INTERNAL_ERROR = -32603
_COMMAND, _FILE_CHANGE = "item/commandExecution/requestApproval", "item/fileChange/requestApproval"
_ELICITATION, _QUESTIONS = "mcpServer/elicitation/request", "item/tool/requestUserInput"
# Parts of a request that make no difference to what a yes allows.
_CODEX_REMARKS = (
    *("threadId", "turnId", "itemId", "approvalId", "startedAtMs", "reason", "commandActions", "availableDecisions"),
    *("proposedExecpolicyAmendment", "proposedNetworkPolicyAmendments"),
)
_CODEX_USUAL = (("kind", "command"), ("environmentId", "local"))


class LineRequest(Value):
    key: str  # its id within the protocol
    summary: str
    message: dict[str, Any]
    allow: dict[str, Any] | None  # None if a plain yes, just once, is no answer, or the summary cannot say to what

    def approval(self) -> bytes:
        return _line(self.allow)

    def refusal(self, why: str) -> bytes:
        """The user's no."""
        message = self.message
        if "request_id" in message:
            return _line(_control_response(message, "success", response={"behavior": "deny", "message": why}))
        if message["method"] in (_COMMAND, _FILE_CHANGE):
            return _line(_rpc(message, result={"decision": "decline"}))
        if message["method"] == _ELICITATION:
            return _line(_rpc(message, result={"action": "decline", "content": None}))
        rejection = _acp_choice(message, "reject_once")
        return _line(rejection) if rejection else self.error(why)

    def error(self, why: str) -> bytes:
        if "request_id" in self.message:
            return _line(_control_response(self.message, "error", error=why))
        return _line(_rpc(self.message, error={"code": _INTERNAL_ERROR, "message": why}))


def parse(line: bytes) -> dict[str, Any]:
    """Empty for a line that is not a JSON object."""
    try:
        return _table(json.loads(line))
    except (ValueError, RecursionError):
        return {}


def request_in(message: dict[str, Any], subjects: dict[str, dict[str, Any]] | None = None) -> LineRequest | None:
    """`subjects` are what `subject_in` found in earlier messages, to which a request may refer."""
    subjects = subjects or {}
    request, params, method = (_table(message.get("request")), _table(message.get("params")), message.get("method"))
    allow: dict[str, Any] | None
    if (
        message.get("type") == "control_request"
        and request.get("subtype") == "can_use_tool"
        and "request_id" in message
    ):
        summary = describe_tool(request.get("tool_name"), request.get("input"))
        allow = _control_response(
            message, "success", response={"behavior": "allow", "updatedInput": request.get("input")}
        )
        if request.get("tool_name") == "AskUserQuestion":
            allow = None
        return LineRequest(key=_key(message["request_id"]), summary=summary, message=message, allow=allow)
    if "id" not in message or "request_id" in message or not isinstance(method, str):
        return None
    if method == "session/request_permission":
        call = _table(params.get("toolCall"))
        call = subjects.get(_key(call.get("toolCallId")), {}) | _acp_details(call)
        details = call.get("rawInput") or {name: call[name] for name in ("paths", "text") if name in call}
        summary, allow = describe_tool(call.get("title"), details), _acp_choice(message, "allow_once")
    elif method == _FILE_CHANGE:
        changes = subjects.get(_key(params.get("itemId")), {}).get("changes")
        summary = describe("fileChange", changes or "codex did not say which files", _codex_details(params))
        allow = _rpc(message, result={"decision": "accept"}) if changes else None
    elif method == _COMMAND:
        summary = describe_tool("commandExecution", _codex_details(params))
        is_told = params.get("command") or params.get("networkApprovalContext")
        allow = _rpc(message, result={"decision": "accept"}) if is_told else None
    elif method in (_ELICITATION, _QUESTIONS) or method.endswith("Approval"):
        summary, allow = describe_tool(method, _codex_details(params)), None
    else:
        return None
    return LineRequest(key=_key(message["id"]), summary=summary, message=message, allow=allow)


def subject_in(message: dict[str, Any]) -> tuple[str, dict[str, Any]] | None:
    """The key of a tool call or a set of changes that a later request may be about, and what is said of it."""
    method, params = message.get("method"), _table(message.get("params"))
    item, update = _table(params.get("item")), _table(params.get("update"))
    if method == "item/started" and item.get("type") == "fileChange":
        return _key(item.get("id")), {"changes": _describe_changes(item.get("changes"))}
    if method == "item/fileChange/patchUpdated":
        return _key(params.get("itemId")), {"changes": _describe_changes(params.get("changes"))}
    if method == "session/update" and "toolCallId" in update:
        return _key(update["toolCallId"]), _acp_details(update)
    return None


def finished_in(message: dict[str, Any]) -> str | None:
    """The key of a tool call that no request can be about any more."""
    update = _table(_table(message.get("params")).get("update"))
    return _key(update.get("toolCallId")) if update.get("status") in ("completed", "failed") else None


def asked_in(message: dict[str, Any]) -> str | None:
    """The key of any message that wants an answer, whether or not it asks for permission."""
    if message.get("type") == "control_request":
        return _key(message.get("request_id"))
    return _key(message["id"]) if "id" in message and "method" in message else None


def withdrawn_in(message: dict[str, Any]) -> str | None:
    """The key of a request that the agent no longer wants answered."""
    if message.get("type") == "control_cancel_request":
        return _key(message.get("request_id"))
    if message.get("method") == "serverRequest/resolved":
        return _key(_table(message.get("params")).get("requestId"))
    return None


def answered_in(message: dict[str, Any]) -> str | None:
    """The key of the request that a client's message answers."""
    if message.get("type") == "control_response":
        return _key(_table(message.get("response")).get("request_id"))
    return _key(message["id"]) if "id" in message and "method" not in message else None


def starts_turn(message: dict[str, Any]) -> bool:
    return message.get("type") == "user" or message.get("method") in ("turn/start", "session/prompt")


def ends_turn(message: dict[str, Any]) -> bool:
    is_acp_end = "stopReason" in _table(message.get("result"))
    return is_acp_end or message.get("type") == "result" or message.get("method") == "turn/completed"


def _describe_changes(changes: object) -> str:
    lines = []
    for change in _tables(changes):
        kind = _table(change.get("kind"))
        move = f" -> {kind['move_path']}" if kind.get("move_path") else ""
        lines.append(f"{kind.get('type', 'change')} {change.get('path')}{move}")
    return "\n".join(lines)


def _codex_details(params: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in params.items()
        if value is not None and name not in _CODEX_REMARKS and (name, value) not in _CODEX_USUAL
    }


def _acp_details(call: dict[str, Any]) -> dict[str, Any]:
    """Only what it gives, since an update leaves out what has not changed."""
    parts = _tables(call.get("locations")) + _tables(call.get("content"))
    found = {
        "title": call.get("title"),
        "rawInput": call.get("rawInput"),
        "paths": [*dict.fromkeys(str(part["path"]) for part in parts if "path" in part)],
        "text": [text for part in parts if (text := _table(part.get("content")).get("text"))],
    }
    return {name: value for name, value in found.items() if value}


def _acp_choice(message: dict[str, Any], kind: str) -> dict[str, Any] | None:
    for option in _tables(_table(message.get("params")).get("options")):
        if option.get("kind") == kind:
            return _rpc(message, result={"outcome": {"outcome": "selected", "optionId": option.get("optionId")}})
    return None


def _control_response(message: dict[str, Any], subtype: str, **fields: object) -> dict[str, Any]:
    return {"type": "control_response", "response": {"subtype": subtype, "request_id": message["request_id"], **fields}}


def _rpc(message: dict[str, Any], **fields: object) -> dict[str, Any]:
    return {name: message[name] for name in ("jsonrpc", "id") if name in message} | fields


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _tables(value: object) -> list[dict[str, Any]]:
    return [_table(each) for each in value] if isinstance(value, list) else []


def _key(request_id: object) -> str:
    return json.dumps(request_id)


def _line(message: object) -> bytes:
    return json.dumps(message).encode() + b"\n"
