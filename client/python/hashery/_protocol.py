"""The messages, enums and methods of hashery.v1, and what the .proto files declare about them.

>>> METHODS["Insert"].route == CallTraits.BY_KEY
True
>>> field_traits(message("InsertResponse").DESCRIPTOR)["rows"].content == FieldTraits.ROWS
True

The client retries, splits and shards every call by these declarations.
"""

from functools import cache
from importlib import resources
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# The classes are made at run time, so a type checker cannot know their fields.
Message: TypeAlias = Any

_FILES = descriptor_pb2.FileDescriptorSet.FromString(
    (resources.files("hashery") / "protocol.binpb").read_bytes()
).file
# A private pool cannot clash with a user's generated code.
_POOL: Any = descriptor_pool.DescriptorPool()
_CLASSES: dict[str, Any] = {}
_class_of: Any = getattr(message_factory, "GetMessageClass", None)
if _class_of is None:  # Before protobuf 4.22.
    _class_of = message_factory.MessageFactory(_POOL).GetPrototype  # type: ignore[attr-defined]
for _file in _FILES:
    _POOL.Add(_file)
    for _outer in _POOL.FindFileByName(_file.name).message_types_by_name.values():
        # Nested classes are held too, or protobuf 4.22 frees them and crashes on their next use.
        _CLASSES |= {each.name: _class_of(each) for each in (_outer, *_outer.nested_types)}


def message_class(type_name: str) -> Any:
    return _CLASSES[type_name]


def message(type_name: str, /, **fields: object) -> Message:
    return message_class(type_name)(**fields)


CallTraits, FieldTraits = message_class("CallTraits"), message_class("FieldTraits")


@cache
def field_traits(descriptor: Any) -> dict[str, Message]:
    """The FieldTraits of each field of a type of message, by the field's name."""
    return {field.name: _options_of(field).traits for field in descriptor.fields}


@cache
def declared_totals(descriptor: Any) -> dict[str, int]:
    """The FieldTraits.Total of each field that has one."""
    return {name: traits.total for name, traits in field_traits(descriptor).items() if traits.total}


def _options_of(field: Any) -> Message:
    return message_class("FieldOptions").FromString(field.GetOptions().SerializeToString())


def _field_holding(outer: str, inner: Any) -> str:
    """The name of the field of the type `outer` that holds the message class `inner`, or ""."""
    fields = message_class(outer).DESCRIPTOR.fields
    return next((field.name for field in fields if field.message_type is inner.DESCRIPTOR), "")


class Method:
    """One method of a gRPC service."""

    def __init__(self, service: str, method: Message) -> None:
        self.name: str = method.name
        self.path = f"/hashery.v1.{service}/{method.name}"
        self.request_class = message_class(method.input_type.rpartition(".")[2])
        self.reply_class = message_class(method.output_type.rpartition(".")[2])
        sides = (method.client_streaming, method.server_streaming)
        # The name of gRPC's function that makes its stub, such as "unary_stream".
        self.shape = "_".join("stream" if streams else "unary" for streams in sides)
        # Its field in Operation and in Outcome. Streams and StorageService's methods have none.
        self.operation = _field_holding("Operation", self.request_class)
        # For a scan, its field in SameHostRequest and that of its pages in SameHostReply.
        self.scan = _field_holding("SameHostRequest", self.request_class)
        self.page = self.scan and _field_holding("SameHostReply", self.reply_class)

        field = message_class("Operation").DESCRIPTOR.fields_by_name.get(self.operation)
        call = _options_of(field).call if field else CallTraits()
        self.effect: int = call.effect
        self.route: int = call.route
        self.splits: bool = call.splits
        self.has_request_id: bool = call.effect == CallTraits.WRITE
        self.is_sent_once: bool = call.effect == CallTraits.WRITE_ONCE
        self.splits_unasked = self.splits and not self.has_request_id
        traits = field_traits(self.request_class.DESCRIPTOR)
        self.fields_preventing_split = [name for name in traits if traits[name].prevents_split]
        self.fields_making_write = [name for name in traits if traits[name].makes_write]
        lists = (FieldTraits.PER_ELEMENT, FieldTraits.PER_SEGMENT)
        self.list_fields = [name for name in traits if traits[name].layout in lists]
        # For a call to many tables, the field of its request and of its reply that lists them.
        self.entries: str = next(iter(traits)) if self.name.endswith("Many") else ""


METHODS = {
    method.name: Method(service.name, method)
    for file in _FILES
    for service in file.service
    for method in service.method
}


def _enum_words(type_name: str) -> dict[str, int]:
    """Each value's number by the word that users type, such as "keep" for ON_CONFLICT_KEEP."""
    unspecified, *values = _POOL.FindEnumTypeByName(f"hashery.v1.{type_name}").values
    prefix = unspecified.name.removesuffix("UNSPECIFIED")
    return {value.name.removeprefix(prefix).lower(): value.number for value in values}


DTYPES = _enum_words("DType")
INDEX_KINDS = _enum_words("IndexKind")
CONFLICT_RULES = _enum_words("OnConflict")
MISSING_RULES = _enum_words("OnMissing")
FULL_RULES = _enum_words("WhenFull")
EVICTION_ORDERS = _enum_words("EvictBy")
POOL_MODES = _enum_words("PoolMode")
CONVENTIONS = _enum_words("Convention")
DURABILITIES = _enum_words("Durability")
FEATURE_RULES = _enum_words("FeatureRule")
REGISTER_METHODS = _enum_words("RegisterMethod")
CELL_STATES = _enum_words("CellState")
BUFFER_KINDS = _enum_words("BufferKind")


def word_for(words: dict[str, int], number: int) -> str:
    """A newer server may send a value that this client has no word for."""
    return next((word for word, known in words.items() if known == number), f"unknown-{number}")
