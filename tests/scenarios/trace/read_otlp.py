"""Prints as JSON the spans of the OTLP export request in the file that is named."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue


def text(value: AnyValue) -> str:
    if value.HasField("double_value"):
        return f"{value.double_value:.6f}"
    return str(value.int_value) if value.HasField("int_value") else value.string_value


def attributes(pairs: Iterable[KeyValue]) -> dict[str, str]:
    return {pair.key: text(pair.value) for pair in pairs}


def spans(request: ExportTraceServiceRequest) -> list[dict[str, object]]:
    return [
        {
            "trace": span.trace_id.hex(),
            "id": span.span_id.hex(),
            "parent": span.parent_span_id.hex(),
            "name": span.name,
            "start": span.start_time_unix_nano,
            "end": span.end_time_unix_nano,
            "attributes": attributes(span.attributes),
            "resource": attributes(group.resource.attributes),
        }
        for group in request.resource_spans
        for scope in group.scope_spans
        for span in scope.spans
    ]


json.dump(spans(ExportTraceServiceRequest.FromString(Path(sys.argv[1]).read_bytes())), sys.stdout)
