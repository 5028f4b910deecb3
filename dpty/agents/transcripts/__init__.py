"""Reading what was said from an agent's own records. Only clients load this package, never a keeper."""

from __future__ import annotations

from dpty.agents.transcripts.base import Transcript
from dpty.agents.transcripts.claude import ClaudeTranscript
from dpty.agents.transcripts.codex import CodexTranscript
from dpty.agents.transcripts.copilot import CopilotTranscript
from dpty.agents.transcripts.gemini import GeminiTranscript
from dpty.agents.transcripts.grok import GrokTranscript
from dpty.agents.transcripts.opencode import OpencodeTranscript

READERS: dict[str, type[Transcript]] = {
    "claude": ClaudeTranscript,
    "codex": CodexTranscript,
    "grok": GrokTranscript,
    "gemini": GeminiTranscript,
    "copilot": CopilotTranscript,
    "opencode": OpencodeTranscript,
}
