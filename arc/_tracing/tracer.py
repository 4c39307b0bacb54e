"""Where spans go, and the span around one attempt at a task."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from opentelemetry import trace

from arc._core.errors import ConfigError
from arc._core.events import Event
from arc._core.records import RunResult
from arc._tracing.spans import Spans

Publish = Callable[[Event], None]


class Tracer:
    def __init__(self, setting: Any, with_content: bool) -> None:
        """May block, as it loads an exporter."""
        self._own = _exporting_provider() if setting == "otlp" else None
        provider = self._own or (trace.get_tracer_provider() if setting == "auto" else setting)
        self._tracer = provider.get_tracer("arc")
        self._with_content = with_content

    async def around(
        self,
        attempt: Callable[[Publish], Awaitable[RunResult]],
        publish: Publish,
        task_id: str,
        prompt: Callable[[], str],
    ) -> RunResult:
        spans = Spans(self._tracer, self._with_content, task_id, prompt)

        def watch(event: Event) -> None:
            spans.add(event)
            publish(event)

        # Made current, so that spans from the user's own tools join the trace.
        with trace.use_span(spans.task, record_exception=False, set_status_on_exception=False):
            try:
                result = await attempt(watch)
            except BaseException as error:
                spans.abort(error)
                raise
        spans.finish(result)
        return result

    async def close(self) -> None:
        """A provider that the host made is the host's to flush."""
        if self._own:
            await asyncio.to_thread(self._own.shutdown)


def _exporting_provider() -> Any:
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource.create()
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": "arc"}))
    try:
        exporter = OTLPSpanExporter()
    except ValueError as error:
        raise ConfigError(f"An OTEL_EXPORTER_OTLP_* variable is wrong: {error}.") from None
    provider = TracerProvider(resource=resource)
    provider.add_span_processor(BatchSpanProcessor(exporter))
    return provider
