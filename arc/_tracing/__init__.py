"""OpenTelemetry spans, made from the event stream."""
