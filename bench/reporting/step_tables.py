"""The tables of whole training steps in PyTorch, and of the ways of sharing a GPU."""

from reporting.markdown import Table
from reporting.results import Results

JOBS = {
    "published.training": "Published, training",
    "published.inference": "Published, lookup alone",
    "tables.training": "26 tables, training",
    "tables.inference": "26 tables, inference",
    "bags.training": "Bags, training",
    "bags.inference": "Bags, inference",
}
SIDES = {"hashery": "Hashery", "pytorch": "PyTorch"}
PHASES = {"lookup": "Lookup", "forward": "Dense layers", "backward": "Backward", "step": "Step"}
WAYS = {
    "in_process": "In process",
    "turns": "Taking turns",
    "turns.beside": "The same beside a trainer",
    "mps": "Under MPS",
    "mps.beside": "The same beside a trainer",
}
SMALL_CALLS = {
    "find": "Find 1,024 keys",
    "find_on_host": "The same from the host",
    "voxelization": "`Voxelization` of a scan",
}
MAPPED = {
    "lookup": "A lookup of 832 ids, µs",
    "bags": "Bags, inference, ms",
    "readers": "Four readers, M keys/s",
}
MAPPED_ALONE = {
    "readers.table": "Their table, GiB",
    "readers.added_by_three": "GPU memory that the last three add, GiB",
    "readers.map": "The first `map`, s",
}


def step_tables(r: Results) -> list[Table]:
    calls = [
        [way, *(r.cell(f"sharing.{name}.{x}") for x in SMALL_CALLS)] for name, way in WAYS.items()
    ]
    mapped = _beside(r, "sharing.mapped", MAPPED)
    mapped += [
        [job, r.cell(f"sharing.mapped.{name}"), "", ""] for name, job in MAPPED_ALONE.items()
    ]
    return [
        *_steps(r, "steps", "from another process"),
        *_steps(r, "sharing.in_process", "in process"),
        Table("Sharing the GPU", ["µs", *SMALL_CALLS.values()], calls),
        Table("Mapped tables", ["", *SIDES.values(), "Ratio"], mapped),
    ]


def _beside(r: Results, prefix: str, jobs: dict[str, str]) -> list[list[str]]:
    rows = []
    for name, job in jobs.items():
        ours, theirs = (f"{prefix}.{name}.{side}" for side in SIDES)
        rows.append([job, r.cell(ours), r.cell(theirs), r.ratio(ours, theirs)])
    return rows


def _steps(r: Results, prefix: str, way: str) -> list[Table]:
    phases = [
        [job, label, *(r.cell(f"{prefix}.{name}.{side}.{phase}") for phase in PHASES)]
        for name, job in JOBS.items()
        for side, label in SIDES.items()
    ]
    return [
        Table(
            f"Steps in PyTorch, {way}", ["ms", *SIDES.values(), "Ratio"], _beside(r, prefix, JOBS)
        ),
        Table(
            "Their phases, each waited for", ["ms", "Tables", *PHASES.values()], phases, labels=2
        ),
    ]
