"""Whether the packages of the `vectors` extra are there, without loading them."""

from importlib.util import find_spec

from arc._core.errors import ConfigError
from arc._core.text import how_to_install


def require(*packages: str) -> None:
    if missing := [name for name in packages if find_spec(name) is None]:
        raise ConfigError(
            f"Search by meaning needs {', '.join(missing)}. {how_to_install('vectors')}"
        )
