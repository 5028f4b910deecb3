"""Permission requests in the JSON-lines protocols of headless agents: stream-json, app-server and ACP."""

from __future__ import annotations

import json

from dpty.values import Value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# A line with none of these words is not parsed at all.
MARKS = (b"can_use_tool", b"control_cancel_request", b"Approval", b"request_permission", b"serverRequest")
TURN_MARKS = (b'"result"', b"turn/completed")
_INTERNAL_ERROR = -32603
_CODEX_APPROVALS = ("item/commandExecution/requestApproval", "item/fileChange/requestApproval")


class LineRequest(Value):
    key: str  # its id within the protocol
    summary: str
    message: dict[str, Any]
    allow: dict[str, Any] | None  # None if there is no way to allow it just once

    def approval(self) -> bytes:
        return _line(self.allow)

    def refusal(self, why: str) -> bytes:
        """The user's no."""
        message = self.message
        if "request_id" in message:
            return _line(_control_response(message, "success", response={"behavior": "deny", "message": why}))
        if message["method"] in _CODEX_APPROVALS:
            return _line(_rpc(message, result={"decision": "decline"}))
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


def request_in(message: dict[str, Any]) -> LineRequest | None:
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
        return LineRequest(key=_key(message["request_id"]), summary=summary, message=message, allow=allow)
    if "id" not in message or "request_id" in message or not isinstance(method, str):
        return None
    if method == "session/request_permission":
        call = _table(params.get("toolCall"))
        summary, allow = (describe_tool(call.get("title"), call.get("rawInput")), _acp_choice(message, "allow_once"))
    elif method.endswith("/requestApproval"):
        summary = describe_tool(method.split("/")[-2], params)
        allow = _rpc(message, result={"decision": "accept"}) if method in _CODEX_APPROVALS else None
    else:
        return None
    return LineRequest(key=_key(message["id"]), summary=summary, message=message, allow=allow)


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


def describe_tool(name: object, arguments: object) -> str:
    command = _table(arguments).get("command")
    detail = command if isinstance(command, str) else json.dumps(arguments, ensure_ascii=False) if arguments else ""
    return f"{name or 'tool'}: {detail}" if detail and detail != name else str(name or "tool")


def _acp_choice(message: dict[str, Any], kind: str) -> dict[str, Any] | None:
    options = _table(message.get("params")).get("options")
    for option in map(_table, options if isinstance(options, list) else ()):
        if option.get("kind") == kind:
            return _rpc(message, result={"outcome": {"outcome": "selected", "optionId": option.get("optionId")}})
    return None


def _control_response(message: dict[str, Any], subtype: str, **fields: object) -> dict[str, Any]:
    return {"type": "control_response", "response": {"subtype": subtype, "request_id": message["request_id"], **fields}}


def _rpc(message: dict[str, Any], **fields: object) -> dict[str, Any]:
    return {name: message[name] for name in ("jsonrpc", "id") if name in message} | fields


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _key(request_id: object) -> str:
    return json.dumps(request_id)


def _line(message: object) -> bytes:
    return json.dumps(message).encode() + b"\n"
