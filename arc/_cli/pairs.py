"""Flags of the form NAME=VALUE."""

from pathlib import Path

from arc._core.errors import ConfigError


def pairs(flag: str, given: list[str] | None) -> dict[str, str] | None:
    found: dict[str, str] = {}
    for each in given or []:
        name, equals, value = each.partition("=")
        if not (equals and (name := name.strip())):
            raise ConfigError(f"{flag} takes NAME=VALUE, not {each!r}.")
        if name in found:
            raise ConfigError(f"{flag} gives {name!r} twice.")
        found[name] = value
    return found or None


def regions(given: list[str] | None) -> dict[str, str] | None:
    """`@FILE` stands for the file's text, and `@@` for a leading @."""
    return {name: _text(value) for name, value in (pairs("--region", given) or {}).items()} or None


def _text(value: str) -> str:
    if not value.startswith("@") or value.startswith("@@"):
        return value.removeprefix("@")
    try:
        return Path(value[1:]).expanduser().read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError(f"Cannot read {value[1:]} for --region: save it as UTF-8.") from None
    except OSError as error:
        raise ConfigError(f"Cannot read {value[1:]} for --region: {error.strerror}.") from None
