"""The errors that calls raise."""

from typing import Any

import grpc

NO_ANSWER = ("UNAVAILABLE", "DEADLINE_EXCEEDED")
_CODE_NAMES = {code.value[0]: code.name for code in grpc.StatusCode}


class Error(Exception):
    """The base of every error. `code` is the name of the gRPC status code.

    After a write that `allow_split` cut into parts, `applied` is the number of leading elements
    that are known to be applied. So it is after a pipeline's insert that applied but lost its
    `return_columns`. After any other call it is None.

    On a list of shards, `shard` is the one that failed. After a write there, `shards_applied` have
    applied their parts, `shards_in_doubt` may have, and the others have not.
    """

    code: str = "UNKNOWN"
    applied: int | None = None
    shard: int | None = None
    shards_applied: tuple[int, ...] = ()
    shards_in_doubt: tuple[int, ...] = ()


class InvalidArgumentError(Error, ValueError):
    """An argument is wrong. Nothing changed."""

    code = "INVALID_ARGUMENT"


class NotFoundError(Error, LookupError):
    """No session has that name."""

    code = "NOT_FOUND"


class AlreadyExistsError(Error):
    """The name is taken, or a key to import is present or repeated."""

    code = "ALREADY_EXISTS"


class FailedPreconditionError(Error):
    """The session or the client is in no state for this call, such as a grid used as a table."""

    code = "FAILED_PRECONDITION"


class ResourceExhaustedError(Error):
    """A limit on memory, disk, rows, message size or queued requests was reached."""

    code = "RESOURCE_EXHAUSTED"


class AbortedError(Error):
    """The session was replaced during a write in parts or on shards, or a pipeline left this out.

    A pipeline does so for `stop_on_error`, or to keep its writes in order.
    """

    code = "ABORTED"


class OutOfRangeError(Error):
    """The changes since this version are not known. Drop the copy, and ask without a version."""

    code = "OUT_OF_RANGE"


class UnauthenticatedError(Error):
    """The server needs a token, and got none or one that it does not know."""

    code = "UNAUTHENTICATED"


class PermissionDeniedError(Error):
    """The token has no right to this call, or to a session of this name."""

    code = "PERMISSION_DENIED"


class DataLossError(Error):
    """The session has lost writes that this handle saw, or its files or a backup are damaged.

    A handle raises it once for each loss, and then goes on with what the session has.
    """

    code = "DATA_LOSS"


class UnavailableError(Error):
    """The server could not be reached within the retry time. A write may still have happened."""

    code = "UNAVAILABLE"


class DeadlineExceededError(Error):
    """No reply came within the client's timeout. A write may still have happened."""

    code = "DEADLINE_EXCEEDED"


_BY_CODE: dict[str, type[Error]] = {kind.code: kind for kind in Error.__subclasses__()}


class MixedReadError(AbortedError):
    """The parts of a read came from two sessions. It is read again, from one."""

    def __init__(self, cause: str = "the parts of this read came from two sessions") -> None:
        super().__init__(cause)


class LostVersionError(OutOfRangeError, DataLossError):
    """The session has lost writes that the handle saw, and with them the version asked for."""


class AttemptError(Exception):
    """One attempt at a call failed. Users get an `Error` in its place, or a retry."""

    def __init__(self, code: str, details: str = "") -> None:
        super().__init__(code, details)
        self.code = code
        self.details = details


def failure_in(outcome: Any) -> AttemptError:
    """The failure that an Outcome reports, whose code is not 0."""
    code = _CODE_NAMES.get(outcome.code, "UNKNOWN")
    # A stopping server cancels the calls that it had read but not yet begun.
    return AttemptError("UNAVAILABLE" if code == "CANCELLED" else code, outcome.message)


def error_for(code: str, message: str) -> Error:
    error = _BY_CODE.get(code, Error)(message)
    error.code = code
    return error


def wrong_argument(field: str, given: object, expected: str) -> InvalidArgumentError:
    # Python refuses to print an integer of thousands of digits.
    is_huge = isinstance(given, int) and given.bit_length() > 256
    shown = "an integer of more than 256 bits" if is_huge else repr(given)
    if len(shown) > 80:
        shown = shown[:77] + "..."
    return InvalidArgumentError(f"{field}: got {shown}, expected {expected}")


def malformed_reply(cause: object) -> Error:
    return error_for("INTERNAL", f"the server's reply is malformed: {cause}")
