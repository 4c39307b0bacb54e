"""Which backend the setting `sandbox` stands for on this machine."""

import logging

from arc._core.errors import ConfigError
from arc._core.settings import Settings
from arc._core.text import did_you_mean
from arc.sandbox._protocol import SandboxBackend

_NAMES = ("auto", "none", "bubblewrap", "e2b")
_ON_THE_HOST = "commands run on this machine"


class SandboxChoice:
    def __init__(self, settings: Settings) -> None:
        asked = settings.sandbox
        if isinstance(asked, str):
            asked = asked.strip().lower()
        is_backend = isinstance(asked, SandboxBackend) and not isinstance(asked, type)
        if not is_backend and asked not in _NAMES:
            hint = did_you_mean(asked, _NAMES) if isinstance(asked, str) else ""
            raise ConfigError(
                f"Wrong setting. sandbox: {asked!r} is not {', '.join(_NAMES)} "
                f"or a backend object.{hint}"
            )
        self._settings = settings
        self._asked: str | SandboxBackend = asked
        self._made: dict[str, SandboxBackend] = {}
        self._has_warned = False

    async def backend(self) -> SandboxBackend | None:
        """None means the host. Only `auto` may fall back to it."""
        if (wanted := self._wanted()) is None:
            return None
        if (problem := await wanted.problem()) is None:
            return wanted
        if self._asked != "auto":
            raise ConfigError(f"The sandbox {wanted.name} cannot start. {problem}")
        if not self._has_warned:
            self._has_warned = True
            logging.getLogger("arc").warning("No sandbox, so %s. %s", _ON_THE_HOST, problem)
        return None

    async def status(self) -> str:
        if (wanted := self._wanted()) is None:
            return f"none, as set: {_ON_THE_HOST}"
        is_auto = self._asked == "auto"
        if (problem := await wanted.problem()) is None:
            return f"{wanted.name}, {'as it works here' if is_auto else 'as set'}"
        problem = " ".join(problem.split())
        if is_auto:
            return f"none, so {_ON_THE_HOST}. {problem}"
        return f"{wanted.name}, as set, but it cannot start. {problem}"

    def candidates(self) -> list[SandboxBackend]:
        """The chosen backend first, then the others, which earlier runs may have used."""
        first = [wanted] if (wanted := self._wanted()) else []
        taken = {backend.name for backend in first}
        return first + [self._named(name) for name in ("bubblewrap", "e2b") if name not in taken]

    def _wanted(self) -> SandboxBackend | None:
        if not isinstance(self._asked, str):
            return self._asked
        if self._asked == "none":
            return None
        return self._named("bubblewrap" if self._asked == "auto" else self._asked)

    def _named(self, name: str) -> SandboxBackend:
        if name not in self._made:
            self._made[name] = (_e2b if name == "e2b" else _bubblewrap)(self._settings)
        return self._made[name]


def _bubblewrap(settings: Settings) -> SandboxBackend:
    from arc.sandbox._bubblewrap.backend import Bubblewrap

    python = settings.sandbox_python
    return Bubblewrap(
        python=settings.workspace / python.expanduser() if python else None,
        network=settings.sandbox_network,
        memory_mb=settings.sandbox_memory_mb,
    )


def _e2b(settings: Settings) -> SandboxBackend:
    from arc.sandbox._e2b.backend import E2B

    return E2B(
        template=settings.e2b_template,
        network=settings.sandbox_network,
        lifetime=settings.e2b_lifetime,
    )
