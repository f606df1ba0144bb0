"""The tables of what callers of a server see, and of how its costs grow."""

from collections.abc import Callable

from reporting.markdown import Table
from reporting.results import Results

CONTENDERS = {
    "gpu": "GPU",
    "cpu": "CPU device",
    "echo": "Echo",
    "callback_echo": "Callback echo",
    "valkey": "Valkey",
}
SWEPT_WAYS = {
    "gpu.buffers": "GPU buffers",
    "gpu.same_host": "Same-host channel",
    "gpu.unix": "Unix socket",
    "gpu.tcp": "TCP",
    "cpu.same_host": "CPU device, same-host channel",
    "cpu.unix": "CPU device, Unix socket",
    "cpu.tcp": "CPU device, TCP",
    "valkey.tcp": "Valkey, TCP, up to 10M rows",
}
# For each dimension, its figures.
SCALING = {
    "keys": {
        "load": "Loading, on disk",
        "find": "A find of 2^20 keys",
        "recovery": "Restart after a kill",
        "recovery_rate": "The same",
        "find_when_recovered": "A find after it",
        "snapshot": "A snapshot",
        "loaded.on_device_a_row": "A row on the device",
        "recovered.on_device_a_row": "The same after the restart",
        "recovered.on_disk_a_row": "A row in the log",
        "snapshot.on_disk_a_row": "A row in a snapshot",
        "peak.on_device": "Device memory, the most seen while loading",
        "peak.resident": "Host memory, the most seen while loading",
        "recovered.resident": "Host memory after the restart",
    },
    "points": {
        "voxelize": "Voxelize",
        "voxelize.on_device": "Its peak of device memory, without the points",
        "grid": "Filling a new grid",
        "grid.on_device": "Its peak of device memory, without the points",
        "resident": "Host memory afterwards",
    },
    "sessions": {
        "create": "Creating all, each with a write",
        "find": "A small find",
        "list": "A listing, from Python",
        "scrape": "A scrape of the metrics",
        "idle": "An idle server",
        "recovery": "Restart after a kill",
        "stop": "A clean stop",
        "loaded.resident": "Host memory",
        "loaded.on_device": "Device memory",
        "on_disk": "Disk",
    },
    "clients": {
        "tcp": "Finds of 64 keys over TCP",
        "tcp_echo": "The echo",
        "tcp.p99": "Their p99",
        "tcp_echo.p99": "The echo's",
        "tcp.resident": "Host memory",
        "tcp.on_device": "Device memory",
        "same_host": "The same finds on the same-host channel",
        "same_host.p99": "Their p99",
        "same_host.resident": "Host memory",
        "same_host.on_device": "Device memory",
    },
}


def request_tables(r: Results) -> list[Table]:
    scaling = [_scaling(r, dimension, figures) for dimension, figures in SCALING.items()]
    python = [_python(r), _python_bags(r)]
    return [*_calls(r), *_beside_other_work(r), _sweep(r), *python, _shards(r), *scaling, _verbs(r)]


def swept_batches(r: Results) -> list[int]:
    return sorted({int(name.rpartition(".")[2]) for name in r.names("sweep.")})


def _contest(title: str, unit: str, cell: Callable[[str], str], jobs: dict[str, str]) -> Table:
    rows = [[job, *(cell(f"server.{x}.{name}") for x in CONTENDERS)] for name, job in jobs.items()]
    return Table(title, [unit, *CONTENDERS.values()], rows)


def _calls(r: Results) -> list[Table]:
    bulk = {
        "bulk": "TCP, 8 callers",
        "shared_1_rows": "Shared memory, 1 caller, rows only",
        "shared_1_values": "The same with values",
        "shared_1_copied": "The same from the caller's own memory",
        "shared_4_values": "Shared memory, 4 callers, with values",
    }
    lone = {
        "same_host": "Find 1,024 keys, same-host channel",
        "unix": "The same on a Unix socket",
        "tcp": "The same over TCP",
        "voxelize_staged": "Voxelize a scan in a staging buffer",
        "voxelize_same_host": "The same from the caller's own memory",
        "voxelize_tcp": "The same over TCP",
    }
    small = {
        "crowd": "64 callers over TCP",
        "pipelined": "One pipeline over TCP",
        "crowd_same_host": "64 callers on the same-host channel",
    }
    buffers = [
        [job, r.cell(own, 1e-3), r.cell(engine, 1e-3), r.ratio(own, engine)]
        for name, job in {"rows": "Rows only", "values": "With values"}.items()
        for own, engine in [(f"server.gpu.buffers_{name}", f"server.gpu.engine_{name}")]
    ]
    merging = [
        [job, r.cell(f"merging.{name}"), r.cell(f"merging.{name}.requests_per_launch")]
        for name, job in {
            "on": "Finds, merging on",
            "off": "Finds, merging off",
            "grid_on": "Grid inserts, merging on",
            "grid_off": "Grid inserts, merging off",
        }.items()
    ]
    in_gpu_memory = ["Billions of keys a second", "Through the server", "The engine alone", "Share"]
    return [
        _contest("Bulk finds, 2^20 keys a call", "Millions of keys a second", r.cell, bulk),
        Table("Finds in the caller's GPU memory, 2^24 keys a call", in_gpu_memory, buffers),
        _contest("One caller", "µs: median (p99)", r.latency, lone),
        _contest("Finds of 64 keys, 64 at a time", "Thousands of calls a second", r.cell, small),
        Table("The same at the batcher", ["", "Thousands a second", "To a launch"], merging),
    ]


def _beside_other_work(r: Results) -> list[Table]:
    loads = {}
    for way, words in {"tcp": "over TCP", "same_host": "on the same host"}.items():
        loads[f"during_{way}_load.loaded"] = f"A load {words}, in millions of rows a second"
        loads[f"during_{way}_load.same_host"] = "Finds beside it, same-host channel"
        loads[f"during_{way}_load.tcp"] = "Finds beside it, TCP"
    trainer = {
        "beside.same_host": "Find 1,024 keys, same-host channel",
        "beside.unix": "The same on a Unix socket",
        "beside.voxelize_same_host": "Voxelize a scan, same-host channel",
    }
    return [
        _contest("Beside a load", "µs: median (p99)", lambda x: r.latency(x) or r.cell(x), loads),
        _contest("Beside a trainer", "µs: median (p99)", r.latency, trainer),
    ]


def _sweep(r: Results) -> Table:
    rows = [
        [f"{batch:,}", *(r.cell(f"sweep.{way}.{batch}") for way in SWEPT_WAYS)]
        for batch in swept_batches(r)
    ]
    header = ["Keys in a call", *SWEPT_WAYS.values()]
    return Table("One caller's finds, in millions of keys a second", header, rows)


def _python(r: Results) -> Table:
    jobs = {
        "find": "Find 1,024 keys, µs",
        "beside.find": "The same beside the trainer",
        "voxelize": "Voxelize a scan, ms",
        "beside.voxelize": "The same beside the trainer",
        "bulk": "Bulk find of rows, millions of keys a second",
        "bulk_values": "The same with values",
    }
    ways = {
        "same_host": "Same-host channel",
        "gpu_tensors": "The same with GPU tensors",
        "grpc": "gRPC",
        "grpc_on_one_channel": "On one channel",
        "raw_find": "With raw bytes",
        "raw_echo": "A Python echo",
    }
    rows = [[job, *(r.cell(f"python.{name}.{way}") for way in ways)] for name, job in jobs.items()]
    return Table("From Python", ["", *ways.values()], rows)


def _python_bags(r: Results) -> Table:
    jobs = {"pool": "Lookup", "pool_and_insert": "Lookup that may insert", "update": "Update"}
    echo = "python.bags.raw_echo"
    rows = [
        [job, r.cell(figure), r.cell(echo), r.ratio(figure, echo)]
        for name, job in jobs.items()
        for figure in [f"python.bags.{name}"]
    ]
    header = ["GB a second", "Hashery", "A Python echo", "Ratio"]
    return Table("Bags of 26 tables from Python, over gRPC", header, rows)


def _shards(r: Results) -> Table:
    ways = {"tcp": "TCP", "same_host": "Same-host channel", "gpu_tensors": "With GPU tensors"}
    rows = [
        [f"{words}, {callers} at a time", r.cell(one), r.cell(three), r.ratio(three, one)]
        for way, words in ways.items()
        for callers in ((1,) if way == "gpu_tensors" else (1, 4))
        for one, three in [(f"shards.one.{way}_{callers}", f"shards.three.{way}_{callers}")]
    ]
    header = ["Millions of keys a second", "One server", "Three shards", "Ratio"]
    return Table("Bulk finds through shards that share one device", header, rows)


def _scaling(r: Results, dimension: str, figures: dict[str, str]) -> Table:
    rows = [
        [f"{job}, {r.unit(usual)}", r.cell(usual), r.cell(tenfold), r.ratio(tenfold, usual)]
        for name, job in {"size": "Size", **figures}.items()
        for usual, tenfold in [(f"scaling.{dimension}.{x}.{name}" for x in ("usual", "tenfold"))]
    ]
    return Table(f"Ten times the {dimension}", ["", "Usual", "Ten times", "Factor"], rows)


def _verbs(r: Results) -> Table:
    usual, tenfold = "scaling.verbs.usual.", "scaling.verbs.tenfold."
    rows = [["Rows in a table", r.cell(f"{usual}size"), r.cell(f"{tenfold}size"), *[""] * 7]]
    for verb in (name.removeprefix(usual) for name in r.names(usual) if r.unit(name) == "ms"):
        rows.append([verb.replace("_", " ").capitalize()])
        for figure in (verb, f"{verb}.on_device", f"{verb}.resident"):
            small, large = usual + figure, tenfold + figure
            rows[-1] += [r.cell(small), r.cell(large), r.ratio(large, small)]
    units = ("ms", "Device, MiB", "Host, MiB")
    header = ["", *(word for unit in units for word in (unit, "Ten times", "Factor"))]
    return Table("Each verb at ten times the size, and the most memory seen", header, rows)
