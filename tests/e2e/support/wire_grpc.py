"""Sends operations over gRPC as a generated client would, each by itself or on a pipeline.

An operation is named as in pipeline.proto, such as "find_many". It has the same form on every route
to the server, so one test can take them all.
"""

import queue

import grpc
import numpy as np
import pytest
import wire
from server_process import PATIENCE_SECONDS
from waiting import wait_until

from hashery._protocol import DTYPES, METHODS, message

CODE_NAMES = {code.value[0]: code.name for code in grpc.StatusCode}
KIB, MIB = 2**10, 2**20

on_cpu = pytest.mark.parametrize("server", ["cpu"], indirect=True)


class RefusedError(Exception):
    """Its text is the code's name, a colon and the server's message."""


def refused(code, cause=""):
    return pytest.raises(RefusedError, match=f"^{code}: .*(?:{cause})")


def operation(kind, *, timeout_micros=0, after_success=False, **request):
    fields = {kind: request, "timeout_micros": timeout_micros, "after_success": after_success}
    return message("Operation", **fields)


def code_of(outcome):
    return CODE_NAMES[outcome.code]


def reply_in(outcome, kind=None):
    if outcome.code:
        assert outcome.WhichOneof("reply") is None
        raise RefusedError(f"{code_of(outcome)}: {outcome.message}")
    assert outcome.WhichOneof("reply") == kind
    return getattr(outcome, kind) if kind else None


def table_spec(columns=None, key="int64", **options):
    """`columns` has a dtype and then any axes for each name."""
    specs = [
        {"name": name, "type": {"dtype": DTYPES[element], "shape": shape}}
        for name, (element, *shape) in (columns or {}).items()
    ]
    return {"key": {"dtype": DTYPES[key]}, "columns": specs, **options}


def grid_spec(**options):
    return {"voxel_size": [1, 1, 1], **options}


def column(name, values, element):
    return {"name": name, "values": wire.tensor(values, element)}


def joined(pages, field):
    return np.concatenate([wire.array(getattr(page, field)) for page in pages])


def refusal_for(error):
    return RefusedError(f"{error.code().name}: {error.details()}")


def drained(replies):
    try:
        return list(replies)
    except grpc.RpcError as error:
        raise refusal_for(error) from None


class Stub:
    """One of gRPC's stubs, which sends this metadata with each call."""

    def __init__(self, stub, metadata):
        self._stub, self._metadata = stub, metadata

    def __call__(self, *arguments, **options):
        return self._stub(*arguments, **{"metadata": self._metadata} | options)

    def future(self, *arguments):
        return self._stub.future(*arguments, metadata=self._metadata)


class Connection:
    """A connection of its own, which takes in little more than its caller reads.

    `token` defaults to the server's local token, and "" is none.
    `tls` is gRPC's channel credentials.
    """

    def __init__(self, address, *, token=None, tls=None):
        self.address = address
        self._metadata = wire.bearer(wire.local_token(address) if token is None else token)
        options = {
            "grpc.enable_http_proxy": 0,
            "grpc.max_receive_message_length": -1,
            "grpc.use_local_subchannel_pool": 1,
            "grpc.http2.bdp_probe": 0,
        }
        self._channel = (
            grpc.secure_channel(address, tls, list(options.items()))
            if tls
            else grpc.insecure_channel(address, list(options.items()))
        )

    def stub(self, method_name):
        """It takes messages or their bytes."""
        method = METHODS[method_name]
        stub = getattr(self._channel, method.shape)(
            method.path,
            request_serializer=lambda x: x if isinstance(x, bytes) else x.SerializeToString(),
            response_deserializer=method.reply_class.FromString,
        )
        return Stub(stub, self._metadata)

    def call(self, method_name, request, **options):
        try:
            return self.stub(method_name)(request, PATIENCE_SECONDS, **options)
        except grpc.RpcError as error:
            raise refusal_for(error) from None

    def run(self, kind, **request):
        return self.call(kind.title().replace("_", ""), getattr(operation(kind, **request), kind))

    def start(self, kind, timeout=PATIENCE_SECONDS, **request):
        stub = self.stub(kind.title().replace("_", ""))
        return stub.future(getattr(operation(kind, **request), kind), timeout)

    def stream(self, method_name, **request):
        return self.call(method_name, message(f"{method_name}Request", **request))

    def read_all(self, method_name, **request):
        return drained(self.stream(method_name, **request))

    def backup(self, name):
        return b"".join(chunk.data for chunk in self.read_all("Backup", name=name))

    def restore(self, name, data, replace=False):
        request = message("RestoreRequest", name=name, data=data, replace=replace)
        return self.call("Restore", iter([request]))

    def scan(self, **request):
        return list(self.stream("Scan", **request))

    def scan_voxels(self, **request):
        return list(self.stream("ScanVoxels", **request))

    def pipeline(self, timeout=PATIENCE_SECONDS):
        return Pipeline(self.stub("Run"), timeout)

    def info(self):
        return self.run("get_server_info")

    def session(self, name):
        return self.run("get_session", name=name)

    def held(self):
        """The usage that ends with its callers, while sessions keep results and descriptors."""
        usage = self.info().usage
        fields = ("queued_bytes", "streams", "sockets", "buffers", "buffer_bytes")
        return {field: getattr(usage, field) for field in fields}

    def await_usage(self, **expected):
        def is_reached():
            usage = self.info().usage
            return all(getattr(usage, field) == value for field, value in expected.items())

        wait_until(is_reached, f"a usage of {expected}")

    def close(self):
        self._channel.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class Pipeline:
    """`outcomes` is gRPC's iterator, which reads only when asked."""

    def __init__(self, stub, timeout=PATIENCE_SECONDS):
        self._unsent = queue.SimpleQueue()
        self.outcomes = stub(iter(self._unsent.get, None), timeout)

    def send(self, *operations):
        for each in operations:
            self._unsent.put(each)

    def half_close(self):
        self._unsent.put(None)

    def exchange(self, *operations):
        self.send(*operations)
        return [next(self.outcomes) for _ in operations]

    def run(self, kind, **request):
        try:
            return reply_in(*self.exchange(operation(kind, **request)), kind)
        except grpc.RpcError as error:
            raise refusal_for(error) from None

    def cancel(self):
        self.outcomes.cancel()
        self.half_close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cancel()
