"""The tables of whole training steps in PyTorch."""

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


def step_tables(r: Results) -> list[Table]:
    def beside(ours: str, theirs: str) -> list[str]:
        return [r.cell(ours), r.cell(theirs), r.ratio(ours, theirs)]

    steps = [[job, *beside(*(f"steps.{name}.{x}" for x in SIDES))] for name, job in JOBS.items()]
    phases = [
        [job, label, *(r.cell(f"steps.{name}.{side}.{phase}") for phase in PHASES)]
        for name, job in JOBS.items()
        for side, label in SIDES.items()
    ]
    return [
        Table("Steps in PyTorch", ["ms", *SIDES.values(), "Ratio"], steps),
        Table(
            "Their phases, each waited for", ["ms", "Tables", *PHASES.values()], phases, labels=2
        ),
    ]
