"""Checks an export against its standard's own schema or library. It reads stdin."""

import importlib
import json
import pkgutil
import sys
from pathlib import Path


def ocsf():
    """Prints the `type_uid` of each valid event."""
    from jsonschema import Draft202012Validator
    from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema

    schemas = OcsfJsonSchemaEmbedded(get_ocsf_schema(version="1.8.0"))
    validators = {}
    types = []
    for event in map(json.loads, sys.stdin):
        assert event["metadata"]["version"] == "1.8.0"
        name = schemas.lookup_class_name_from_uid(class_uid=event["class_uid"])
        profiles = event["metadata"]["profiles"]
        key = (name, *profiles)
        if key not in validators:
            validators[key] = Draft202012Validator(schemas.get_class_schema(name, profiles))
        validators[key].validate(event)
        assert not validators[key].is_valid({**event, "unheard_of": 1})
        types.append(event["type_uid"])
    return types


def conventional_names():
    package = importlib.import_module("opentelemetry.semconv._incubating.attributes")
    names = set()
    for module in pkgutil.iter_modules(package.__path__, package.__name__ + "."):
        values = vars(importlib.import_module(module.name)).values()
        names.update(value for value in values if isinstance(value, str))
    return names


def plain(value):
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [plain(item) for item in value.array_value.values]
    return getattr(value, kind)


def otlp():
    """Prints each span, with the name of its parent."""
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    request = ExportTraceServiceRequest.FromString(sys.stdin.buffer.read())
    size = request.ByteSize()
    request.DiscardUnknownFields()
    assert request.ByteSize() == size
    known = conventional_names()
    spans = [
        (span, [*group.resource.attributes, *span.attributes])
        for group in request.resource_spans
        for scope in group.scope_spans
        for span in scope.spans
    ]
    names = {(span.trace_id, span.span_id): span.name for span, _ in spans}
    assert len(names) == len(spans)
    found = []
    for span, attributes in spans:
        assert (len(span.trace_id), len(span.span_id)) == (16, 8)
        assert 0 < span.start_time_unix_nano <= span.end_time_unix_nano
        fields = {each.key: plain(each.value) for each in attributes}
        assert all(key in known or key.startswith("coldroom.") for key in fields), fields
        parent = names[span.trace_id, span.parent_span_id] if span.parent_span_id else None
        found.append({"name": span.name, "parent": parent, "failed": span.status.code == 2, **fields})
    return found


def timeline():
    """Prints the kind of each line that fits the project's own schema."""
    from jsonschema import Draft202012Validator

    validator = Draft202012Validator(json.loads(Path(sys.argv[2]).read_text()))
    lines = list(map(json.loads, sys.stdin))
    for line in lines:
        validator.validate(line)
    return [line["event"] for line in lines]


print(json.dumps({"ocsf": ocsf, "otlp": otlp, "timeline": timeline}[sys.argv[1]]()))
