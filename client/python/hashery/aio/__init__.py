"""The client for asyncio. Each call of `hashery` is a coroutine here, with the same arguments.

>>> async with await hashery.aio.connect("127.0.0.1:7411") as client:
...     users = await client.create_table("users", exist_ok=True)
...     await users.insert([5, 9, 5])

Cancelling a call cancels its request on the server. Results and errors are those of `hashery`.
Cancelling a pipeline's `submit`, `close` or block cancels all of its calls.

Calls run on threads, 64 at a time, and the wait for a thread counts toward `timeout`. In place of
`len(table)`, use `(await table.describe()).size`. The reader from `to_arrow` blocks, so read it on
a thread. `table.blocking` is the same handle without asyncio, as type checkers want for `like=`.
"""

from hashery.aio._handles import (
    Client,
    Delta,
    Grid,
    Occupancy,
    Pipeline,
    Table,
    connect,
    local,
    publish,
    view,
)

__all__ = [
    "Client",
    "Delta",
    "Grid",
    "Occupancy",
    "Pipeline",
    "Table",
    "connect",
    "local",
    "publish",
    "view",
]

# Tracebacks then name the public path.
for _name in __all__:
    globals()[_name].__module__ = __name__
del _name
