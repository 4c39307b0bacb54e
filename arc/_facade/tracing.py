"""Whether to trace, decided without importing OpenTelemetry."""

import asyncio
import sys
from typing import TYPE_CHECKING

from arc._core.errors import ConfigError
from arc._core.settings import Settings
from arc._core.text import how_to_install

if TYPE_CHECKING:
    from arc._tracing.tracer import Tracer


class Tracing:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._tracer: Tracer | None = None
        if settings.otel not in ("auto", "off", "otlp") and not hasattr(
            settings.otel, "get_tracer"
        ):
            raise ConfigError(
                f"otel must be auto, off, otlp or a TracerProvider, not {settings.otel!r}."
            )

    async def tracer(self) -> "Tracer | None":
        setting = self._settings.otel
        if setting == "off" or (setting == "auto" and not _host_has_a_provider()):
            return None
        if self._tracer is None:
            made = await asyncio.to_thread(self._make)
            if self._tracer:  # another task was quicker
                await made.close()
            self._tracer = self._tracer or made
        return self._tracer

    async def close(self) -> None:
        tracer, self._tracer = self._tracer, None
        if tracer:
            await tracer.close()

    def _make(self) -> "Tracer":
        try:
            from arc._tracing.tracer import Tracer

            return Tracer(self._settings.otel, self._settings.otel_content)
        except ImportError:
            raise ConfigError(
                f"Exporting spans needs the otel extra. {how_to_install('otel')}"
            ) from None


def _host_has_a_provider() -> bool:
    # Another thread may be halfway through importing it.
    current = getattr(sys.modules.get("opentelemetry.trace"), "get_tracer_provider", None)
    unset = ("ProxyTracerProvider", "NoOpTracerProvider")
    return current is not None and type(current()).__name__ not in unset
