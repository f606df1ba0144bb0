"""Usage: beside_others.py first|last

Runs the server inside this process, which it starts before or after libraries that have a gRPC,
Abseil, Protocol Buffers, OpenSSL or libstdc++ of their own.
"""

import ctypes
import importlib
import sys

import hashery


def load_others():
    # Whatever is loaded like this is the first to be asked for any symbol.
    for library in ("libstdc++.so.6", "libssl.so.3", "libgrpc++.so"):
        ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
    for module in ("grpc", "pyarrow.flight", "torch"):
        importlib.import_module(module)


if sys.argv[1] == "last":
    load_others()
with hashery.local(device="cpu", in_process=True) as client:
    table = client.create_table("ids", key="int64")
    table.insert([5, 9])
    load_others()
    with hashery.connect(client.address, transport="grpc") as other:
        assert other.table("ids").find([9]).rows.tolist() == [1]
    assert table.find(sys.modules["torch"].tensor([9, 5])).rows.tolist() == [1, 0]
