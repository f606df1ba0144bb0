"""Starts gRPC as the client does, before a test's own channel can start it with fork handlers.

Those handlers can hang a fork of the tests' process, as when a program is run as another user.
"""

from hashery._transport.grpc_fork import without_fork_handlers

with without_fork_handlers():
    import grpc

    # Some releases read the setting only at their first channel. This one never connects.
    _first_channel = grpc.insecure_channel("unix:/nowhere")
