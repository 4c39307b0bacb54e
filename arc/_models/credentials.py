"""Whether the SDK will have what it needs to connect, found out without importing it."""

import inspect
import os
import re
import sys
from pathlib import Path

from arc._core.errors import ConfigError
from arc._core.settings import Settings

_URL = re.compile(r"https?://[^\s/]\S*", re.IGNORECASE)
_HEADER_VALUE = re.compile(r"[ -~]*")


def api_key(settings: Settings) -> str | None:
    """The key, without the blanks and line ends that come with pasting one."""
    given = settings.api_key.get_secret_value() if settings.api_key else ""
    return given.strip() or os.environ.get("ANTHROPIC_API_KEY", "").strip() or None


def check_credentials(settings: Settings) -> None:
    if settings.client is not None:
        _check_client(settings.client)
        return
    url = settings.base_url or os.environ.get("ANTHROPIC_BASE_URL")
    if url is not None and not _URL.fullmatch(url):
        name = "base_url" if settings.base_url else "ANTHROPIC_BASE_URL"
        raise ConfigError(f"{name} must be a URL that starts with http:// or https://.")
    key = api_key(settings)
    if key and not _HEADER_VALUE.fullmatch(key):
        raise ConfigError("The API key holds a character that no key has, so copy it again.")
    if not key and not _has_other_credentials():
        raise ConfigError(
            "No API key is set: run `export ANTHROPIC_API_KEY=<your key>`, "
            "or try `arc demo`, which needs none."
        )


def _check_client(client: object) -> None:
    is_async = inspect.iscoroutinefunction(getattr(client, "close", None))
    if not (is_async and hasattr(client, "with_options")):
        raise ConfigError(
            "client must be an async Anthropic client such as anthropic.AsyncAnthropic, "
            f"not {type(client).__name__}."
        )


def _has_other_credentials() -> bool:
    """A token, a profile or a federated identity: the SDK reads and checks these itself."""

    def is_set(*names: str) -> bool:
        return any(os.environ.get(f"ANTHROPIC_{name}", "").strip() for name in names)

    return (
        is_set("AUTH_TOKEN", "PROFILE")
        or (is_set("IDENTITY_TOKEN", "IDENTITY_TOKEN_FILE") and is_set("FEDERATION_RULE_ID"))
        or any((_profiles() / name).is_file() for name in ("active_config", "configs/default.json"))
    )


def _profiles() -> Path:
    if folder := os.environ.get("ANTHROPIC_CONFIG_DIR"):
        return Path(folder)
    if sys.platform == "win32":
        return Path(os.environ.get("APPDATA") or Path.home() / "AppData/Roaming") / "Anthropic"
    return Path.home() / ".config/anthropic"
