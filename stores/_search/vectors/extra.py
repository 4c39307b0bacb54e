"""Whether the packages of the `vectors` extra are there, without loading them."""

from importlib.util import find_spec

from arc._core.errors import ConfigError


def require(*packages: str) -> None:
    if missing := [name for name in packages if find_spec(name) is None]:
        raise ConfigError(
            f"Search by meaning needs {', '.join(missing)}. "
            "Install the extra: pip install 'arc-threads[vectors]'."
        )
