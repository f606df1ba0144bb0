"""The messages, enums and methods of hashery.v1, in a descriptor pool of their own."""

from collections.abc import Iterator
from importlib import resources
from typing import Any, NamedTuple, TypeAlias

from google.protobuf import descriptor_pb2, message_factory

# The classes are made at run time, so a type checker cannot know their fields.
Message: TypeAlias = Any

_FILES = descriptor_pb2.FileDescriptorSet.FromString(
    (resources.files("hashery") / "protocol.binpb").read_bytes()
).file
_CLASSES = message_factory.GetMessages(list(_FILES))


class Method(NamedTuple):
    name: str
    path: str
    request_class: Any
    reply_class: Any
    # The name of gRPC's maker of stubs for it, such as "unary_stream".
    shape: str
    # Its field in Operation and in Outcome, or "" if it has none.
    operation: str
    has_request_id: bool


def message_class(type_name: str) -> Any:
    return _CLASSES[f"hashery.v1.{type_name}"]


def message(type_name: str, /, **fields: object) -> Message:
    return message_class(type_name)(**fields)


def methods() -> Iterator[Method]:
    fields = message_class("Operation").DESCRIPTOR.fields
    operations = {field.message_type.name: field.name for field in fields if field.message_type}
    for file in _FILES:
        for service in file.service:
            for method in service.method:
                request_class = _CLASSES[method.input_type.lstrip(".")]
                sides = (method.client_streaming, method.server_streaming)
                yield Method(
                    name=method.name,
                    path=f"/{file.package}.{service.name}/{method.name}",
                    request_class=request_class,
                    reply_class=_CLASSES[method.output_type.lstrip(".")],
                    shape="_".join("stream" if streams else "unary" for streams in sides),
                    operation=operations.get(request_class.DESCRIPTOR.name, ""),
                    has_request_id="request_id" in request_class.DESCRIPTOR.fields_by_name,
                )


METHODS = {method.name: method for method in methods()}


def _enum_words(type_name: str) -> dict[str, int]:
    """Each value's number by the word that users type, such as "keep" for ON_CONFLICT_KEEP."""
    (enum,) = (enum for file in _FILES for enum in file.enum_type if enum.name == type_name)
    unspecified, *values = enum.value
    prefix = unspecified.name.removesuffix("UNSPECIFIED")
    return {value.name.removeprefix(prefix).lower(): value.number for value in values}


DTYPES = _enum_words("DType")
INDEX_KINDS = _enum_words("IndexKind")
CONFLICT_RULES = _enum_words("OnConflict")
MISSING_RULES = _enum_words("OnMissing")
FULL_RULES = _enum_words("WhenFull")
CONVENTIONS = _enum_words("Convention")
DURABILITIES = _enum_words("Durability")
FEATURE_RULES = _enum_words("FeatureRule")
BUFFER_KINDS = _enum_words("BufferKind")


def word_for(words: dict[str, int], number: int) -> str:
    """A newer server may send a value that this client has no word for."""
    return next((word for word, known in words.items() if known == number), f"unknown-{number}")
