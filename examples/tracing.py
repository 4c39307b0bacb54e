"""Print a task's spans as a tree. The model is scripted. Needs the otel extra."""

import tempfile

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from arc import Arc
from arc.testing import ScriptedServer, call

SCRIPT = {
    "Any tables?": [call("Thread", action="Look for tables"), "None."],
    "Look for tables": [call("Glob", pattern="*.csv"), "There are none."],
}

exporter, provider = InMemorySpanExporter(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))

with tempfile.TemporaryDirectory() as folder, ScriptedServer(SCRIPT) as server:
    arc = Arc(
        workspace=folder, otel=provider, instructions=False, api_key="scripted", base_url=server.url
    )
    with provider.get_tracer("shop").start_as_current_span("handle request"):
        arc.run_sync("Any tables?")


def show(parent_id: int | None, depth: int) -> None:
    for span in sorted(exporter.get_finished_spans(), key=lambda span: span.start_time):
        if (span.parent and span.parent.span_id) == parent_id:
            print("  " * depth + span.name)
            show(span.context.span_id, depth + 1)


show(None, 0)
