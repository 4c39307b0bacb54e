"""Reading a Redis URL, and naming its server without its password."""

from urllib.parse import urlsplit

from arc._core.errors import ConfigError

SCHEMES = ("redis", "rediss", "unix")

_FORM = (
    "Write redis://[user:password@]host[:port][/database], rediss://... for TLS, or "
    "unix:///path/to/socket, and percent-encode any / ? # @ [ ] in the password."
)


def bad_url(problem: str) -> ConfigError:
    return ConfigError(f"The store setting is not a usable Redis URL: {problem}. {_FORM}")


def normalized(url: str) -> str:
    scheme, separator, rest = url.strip().partition("://")
    if scheme.lower() not in SCHEMES:
        raise bad_url("it does not start with redis://, rediss:// or unix://")
    return f"{scheme.lower()}{separator}{rest}"


def public_name(url: str) -> str:
    """The URL without credentials or options. Refuses one whose password may have spilled over."""
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        raise bad_url("its host or port cannot be read") from None
    if "#" in url or "@" in parts.path or (parts.scheme != "unix" and "@" in parts.query):
        raise bad_url("it has a # or a misplaced @")
    if parts.scheme == "unix":
        if parts.hostname or not parts.path:
            raise bad_url("it needs the socket's full path")
        return f"unix://{parts.path}"
    if not parts.hostname:
        raise bad_url("it has no host")
    database = parts.path.strip("/")
    if database and not (database.isascii() and database.isdigit()):
        raise bad_url("its database is not a number")
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
