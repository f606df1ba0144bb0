"""The client of Hashery: GPU hash tables and voxelization.

>>> import hashery
>>> with hashery.connect("127.0.0.1:7411") as client:
...     users = client.create_table("users", key="int64", exist_ok=True)
...     users.insert([5, 9, 5]).rows
array([0, 1, 0])
"""

from hashery._transport import grpc_fork  # noqa: F401  It must be the first to import gRPC.

# isort: split
from hashery import aio as aio
from hashery._cells import CellBatch, CellChanges, EraseCellsResult, InsertScanResult, RaycastResult
from hashery._changes import Delta
from hashery._client import Client
from hashery._connect import connect
from hashery._costmap import Costmap
from hashery._credentials import Tls
from hashery._defaults import Normal, Uniform
from hashery._embeddings.rules import SGD, Adagrad, Adam, RowWiseAdagrad, UpdateRule
from hashery._errors import (
    AbortedError,
    AlreadyExistsError,
    DataLossError,
    DeadlineExceededError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    OutOfRangeError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnauthenticatedError,
    UnavailableError,
)
from hashery._features import Vote
from hashery._grid import Grid
from hashery._info import (
    Counters,
    Follower,
    Replication,
    ServerInfo,
    SessionInfo,
    Shard,
    TableStats,
    Usage,
)
from hashery._local import local
from hashery._mapped.view import TableView
from hashery._occupancy import Occupancy
from hashery._pipeline import Pipeline
from hashery._publish import publish
from hashery._regions import Box, Sphere
from hashery._results import (
    Dropped,
    EraseResult,
    EraseVoxelsResult,
    FindResult,
    InsertPointsResult,
    InsertResult,
    MergeResult,
    PoolResult,
    Registration,
    RowBatch,
    RowChanges,
    UpdateResult,
    VoxelBatch,
    VoxelChanges,
    VoxelizeResult,
)
from hashery._table import Table
from hashery._tensors.strings import hash_strings
from hashery._tensors.tensor import TensorType
from hashery._view.live import View, view

__version__ = "0.1.0"

__all__ = [
    "SGD",
    "AbortedError",
    "Adagrad",
    "Adam",
    "AlreadyExistsError",
    "Box",
    "CellBatch",
    "CellChanges",
    "Client",
    "Costmap",
    "Counters",
    "DataLossError",
    "DeadlineExceededError",
    "Delta",
    "Dropped",
    "EraseCellsResult",
    "EraseResult",
    "EraseVoxelsResult",
    "Error",
    "FailedPreconditionError",
    "FindResult",
    "Follower",
    "Grid",
    "InsertPointsResult",
    "InsertResult",
    "InsertScanResult",
    "InvalidArgumentError",
    "MergeResult",
    "Normal",
    "NotFoundError",
    "Occupancy",
    "OutOfRangeError",
    "PermissionDeniedError",
    "Pipeline",
    "PoolResult",
    "RaycastResult",
    "Registration",
    "Replication",
    "ResourceExhaustedError",
    "RowBatch",
    "RowChanges",
    "RowWiseAdagrad",
    "ServerInfo",
    "SessionInfo",
    "Shard",
    "Sphere",
    "Table",
    "TableStats",
    "TableView",
    "TensorType",
    "Tls",
    "UnauthenticatedError",
    "UnavailableError",
    "Uniform",
    "UpdateResult",
    "UpdateRule",
    "Usage",
    "View",
    "Vote",
    "VoxelBatch",
    "VoxelChanges",
    "VoxelizeResult",
    "connect",
    "hash_strings",
    "local",
    "publish",
    "view",
]

# Tracebacks and pickles then name the public path, which outlives any private module.
for _name in __all__:
    globals()[_name].__module__ = __name__
del _name
