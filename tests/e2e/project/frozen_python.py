"""What users rely on in the Python client, as one line for each promise. See frozen.py."""

import dataclasses
import inspect

# Users make these themselves. Objects of the other classes come from calls.
MADE_BY_USERS = ("Box", "Normal", "Sphere", "TensorType", "Tls", "Uniform")
MADE_BY_USERS += ("Embedding", "EmbeddingBag", "EmbeddingCollection", "Voxelization")
OPERATORS = ("__bool__", "__contains__", "__enter__", "__exit__", "__getitem__", "__len__")


def python_promises(module):
    promises = set()
    for name in module.__all__:
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        promises.add(path)
        if inspect.ismodule(value):
            promises |= python_promises(value)
        else:
            of_value = _class_promises if inspect.isclass(value) else _call_promises
            promises.update(of_value(path, value))
    return promises


def broken_promises(baseline, promises):
    """An argument that a call needed may get a default."""

    def is_kept(line):
        call, _, needed = line.partition("() needs ")
        now = (x.partition("() needs ")[2] for x in promises if x.startswith(f"{call}() needs "))
        return any({*x.split(", ")} <= {*needed.split(", "), "no argument"} for x in now)

    return {line for line in baseline - promises if not ("() needs " in line and is_kept(line))}


def _class_promises(path, kind):
    if kind.__name__ in MADE_BY_USERS:
        yield from _call_promises(path, kind)
    if issubclass(kind, Exception):
        yield from (f"{path} is caught as {base.__name__}" for base in kind.__mro__[1:-2])
        yield f"{path}.code = {kind.code!r}"
    if dataclasses.is_dataclass(kind):
        yield from (f"{path}.{field.name}" for field in dataclasses.fields(kind))
    own = [base for base in kind.__mro__ if base.__module__.startswith("hashery")]
    for name in {name for base in own for name in vars(base)}:
        member = getattr(kind, name)
        if not name.startswith("_") or name in OPERATORS:
            yield f"{path}.{name}"
        if not name.startswith("_") and inspect.isroutine(member):
            yield from _call_promises(f"{path}.{name}", member)


def _call_promises(path, function):
    parameters = [x for x in inspect.signature(function).parameters.values() if x.name != "self"]
    needed = []
    for place, parameter in enumerate(parameters, 1):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield f"{path}({'*' if parameter.kind == parameter.VAR_POSITIONAL else '**'})"
            continue
        if parameter.kind != parameter.KEYWORD_ONLY:
            yield f"{path}({parameter.name}) is argument {place}"
        if parameter.kind != parameter.POSITIONAL_ONLY:
            yield f"{path}({parameter.name}) goes by name"
        if parameter.default is parameter.empty:
            needed.append(parameter.name)
        else:
            yield f"{path}({parameter.name}={parameter.default!r})"
    yield f"{path}() needs {', '.join(needed) or 'no argument'}"
