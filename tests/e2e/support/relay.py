"""Stands between a client and a real server, and loses the replies that a test chooses."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import grpc
import wire

from hashery._protocol import METHODS


class Relay(grpc.GenericRpcHandler):
    """`requests[method]` has the bytes of each attempt, and `peers[method]` their connections.

    The server gets every attempt. The next `losses[method]` of them then fail with UNAVAILABLE, a
    stream after `replies_before_loss` of its replies. `before[method]` is called ahead of each.
    """

    def __init__(self, server_address):
        self.requests = defaultdict(list)
        self.peers = defaultdict(set)
        self.losses = defaultdict(int)
        self.before = defaultdict(lambda: lambda: None)
        self.replies_before_loss = 0
        self._methods = {method.path: method for method in METHODS.values()}
        self._upstream = wire.channel(server_address)
        options = [("grpc.max_receive_message_length", -1)]
        self._server = grpc.server(ThreadPoolExecutor(8), [self], options=options)
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def service(self, details):
        method = self._methods.get(details.method)
        if method is None:
            return None

        def replies(request, context):
            self.requests[method.name].append(request)
            self.peers[method.name].add(context.peer())
            self.before[method.name]()
            is_lost = self.losses[method.name] > 0
            self.losses[method.name] -= is_lost
            try:
                answer = getattr(self._upstream, method.shape)(method.path)(request)
                answers = answer if method.shape == "unary_stream" else [answer]
                if method.name == "Hold":
                    context.add_callback(answer.cancel)
                else:
                    answers = list(answers)
                yield from answers[: self.replies_before_loss] if is_lost else answers
            except grpc.RpcError as error:
                context.abort(error.code(), error.details())
            if is_lost:
                context.abort(grpc.StatusCode.UNAVAILABLE, "the reply was lost")

        def reply(request, context):
            return next(replies(request, context))

        make_handler = getattr(grpc, f"{method.shape}_rpc_method_handler")
        return make_handler(replies if method.shape == "unary_stream" else reply)

    def close(self):
        self._server.stop(None).wait()
        self._upstream.close()
