"""Where real agents run: a network namespace with only loopback, a scratch HOME, a dummy key, the mock model."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support import mock_model
from tests.support.xterm import TOOLS, require

BIN = TOOLS / "node_modules/.bin"
KEY = "dummy-key-0123456789-0123456789"
URL = f"http://127.0.0.1:{mock_model.PORT}"
ENV = {
    "ANTHROPIC_BASE_URL": URL,
    "ANTHROPIC_API_KEY": KEY,
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "MOCK_KEY": KEY,
    "XAI_API_KEY": KEY,
    "GROK_MODELS_BASE_URL": f"{URL}/v1",
    "GROK_XAI_API_BASE_URL": f"{URL}/v1",
    "GROK_CLI_CHAT_PROXY_BASE_URL": f"{URL}/v1",
    "GEMINI_API_KEY": KEY,
    "GOOGLE_GEMINI_BASE_URL": URL,
    "COPILOT_OFFLINE": "true",
    "COPILOT_PROVIDER_BASE_URL": f"{URL}/v1",
    "COPILOT_PROVIDER_API_KEY": KEY,
    "COPILOT_MODEL": "mock",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
}


def settings(project):
    return {
        ".claude.json": {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": [KEY[-20:]]},
            "projects": {project: {"hasTrustDialogAccepted": True}},
        },
        ".codex/config.toml": f"""
            model = "mock"
            model_provider = "mock"
            check_for_update_on_startup = false
            model_providers.mock = {{name = "mock", base_url = "{URL}/v1", env_key = "MOCK_KEY", wire_api = "responses"}}
            projects."{project}".trust_level = "trusted"
            """,
        ".grok/config.toml": f"""
            models.default = "mock"
            model.mock = {{model = "mock", base_url = "{URL}/v1", env_key = "MOCK_KEY"}}
            """,
        ".gemini/settings.json": {
            "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "privacy": {"usageStatisticsEnabled": False},
            "model": {"name": "gemini-2.5-pro"},
        },
        ".copilot/config.json": {"trustedFolders": [project]},
        ".config/opencode/opencode.json": {
            "model": "mock/mock",
            "permission": {"bash": "ask"},
            "provider": {
                "mock": {
                    "npm": "@ai-sdk/openai-compatible",
                    "options": {"baseURL": f"{URL}/v1", "apiKey": KEY},
                    "models": {"mock": {}},
                }
            },
        },
    }


class Sandbox:
    def __init__(self, home, project):
        require((BIN / "claude").exists(), "the set of real agents")
        require(all(map(shutil.which, ("unshare", "nsenter", "ip"))), "unshare, nsenter or ip")
        self.home = home
        for name, content in settings(str(project)).items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(content if isinstance(content, str) else json.dumps(content))
        serve = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh", sys.executable, "-I", mock_model.__file__, home]
        self._server = subprocess.Popen(
            ["unshare", "--user", "--map-root-user", "--net", *serve], stdout=subprocess.PIPE
        )
        assert self._server.stdout.readline() == b"ready\n"
        self.enter = [
            shutil.which("nsenter"),
            f"--target={self._server.pid}",
            "--user",
            "--net",
            "--preserve-credentials",
        ]
        self.env = ENV
        self.path = f"{BIN}:{Path(shutil.which('node')).parent}"

    def requests(self):
        """The message history of each request so far, as JSON text."""
        log = self.home / "requests.jsonl"
        return log.read_text().splitlines() if log.exists() else []

    def release(self):
        (self.home / "release").touch()

    def close(self):
        self._server.kill()
        self._server.communicate()
