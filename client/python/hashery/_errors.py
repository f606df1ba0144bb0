"""The errors that calls raise."""


class Error(Exception):
    """The base of every error. `code` is the name of the gRPC status code."""

    code: str = "UNKNOWN"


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


class DataLossError(Error):
    """A session's files, or a backup, are damaged."""

    code = "DATA_LOSS"


class UnavailableError(Error):
    """The server could not be reached within the retry time. A write may still have happened."""

    code = "UNAVAILABLE"


class DeadlineExceededError(Error):
    """No reply came within the client's timeout. A write may still have happened."""

    code = "DEADLINE_EXCEEDED"


_BY_CODE: dict[str, type[Error]] = {kind.code: kind for kind in Error.__subclasses__()}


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
