"""Measures whole steps of hashery.torch beside PyTorch's static tables, and prints JSON.

The server is another process, unless --in-process is given. A figure is the mean of whole steps,
with the GPU idle at both ends of a run, and the median of several runs. docs/benchmarks.md defines
the workloads.
"""

import argparse
import cProfile
import itertools
import pstats
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from figures import Figures, printed_figures

import hashery
from hashery.torch import Embedding, EmbeddingBag, EmbeddingCollection, optim

# Runs the step of this number, and yields the name of each phase at its end.
Step: TypeAlias = Callable[[int], Iterator[str]]

WORKLOADS = ("published", "tables", "bags")
WIDTH = 128
ID_SETS = 4
RUNS = 3
RATE = 0.01
BAG_IDS = 20


@dataclass(frozen=True)
class Sizes:
    published_rows: int = 1_677_721
    published_ids: int = 104_857
    tables: int = 26
    rows: int = 1_000_000
    batch: int = 8192
    hidden: int = 1024
    steps: int = 20


TRIAL = Sizes(published_rows=999, published_ids=99, tables=3, rows=999, batch=16, hidden=8, steps=2)


class Bench:
    def __init__(
        self,
        client: hashery.Client,
        sizes: Sizes,
        figures: Figures,
        shows_profile: bool = False,
        prefix: str = "steps",
    ) -> None:
        self._client, self._sizes, self._figures = client, sizes, figures
        self._shows_profile, self._prefix = shows_profile, prefix
        self._device = torch.device(client.info().device)
        self._random = np.random.default_rng(0)

    def published(self) -> None:
        """dynamicemb's benchmark. PyTorch gets one table that holds all ten."""
        rows, count, power = self._sizes.published_rows, self._sizes.published_ids, -0.05
        uniform = self._random.random((ID_SETS, 10, count))
        drawn = ((uniform * (rows**power - 1) + 1) ** (1 / power)).astype(np.int64)
        ids = torch.as_tensor(drawn, device=self._device)
        joined = (ids + torch.arange(10, device=self._device)[:, None] * rows).flatten(1).unbind()
        inputs = [_by_name(each) for each in ids]
        gradient = torch.randn(10 * count, WIDTH, device=self._device)
        gradients = gradient.split(count)
        theirs = self._static(torch.nn.Embedding, 10 * rows)
        with self._collection(Embedding, 10, rows) as ours:
            sides = {
                "hashery": _bare_step(
                    lambda i: [*ours(inputs[i]).values()], gradients, optim.SGD, ours
                ),
                "pytorch": _bare_step(
                    lambda i: [theirs(joined[i])], [gradient], torch.optim.SGD, theirs
                ),
            }
            self._compare("published.training", sides)
            lookups = {
                "hashery": lambda i: ours(inputs[i]),
                "pytorch": lambda i: theirs(joined[i]),
            }
            self._compare("published.inference", {k: _inference(x) for k, x in lookups.items()})
            with torch.no_grad():
                _require_alike(ours(inputs[0])["0"], theirs(joined[0])[:count])

    def tables(self) -> None:
        inputs = [_by_name(each) for each in self._zipf_ids(1)]
        self._with_dense_layers("tables", Embedding, torch.nn.Embedding, inputs)

    def bags(self) -> None:
        offsets = torch.arange(self._sizes.batch, device=self._device) * BAG_IDS
        sets = self._zipf_ids(BAG_IDS)
        inputs = [_by_name([(ids, offsets.clone()) for ids in each]) for each in sets]
        self._with_dense_layers("bags", EmbeddingBag, torch.nn.EmbeddingBag, inputs, mode="sum")

    def _with_dense_layers(
        self, job: str, kind: Any, static_kind: Any, inputs: Sequence[Any], **options: Any
    ) -> None:
        sizes = self._sizes
        static = [self._static(static_kind, sizes.rows, **options) for _ in range(sizes.tables)]
        theirs = StaticTables(_by_name(static))
        labels = torch.rand(sizes.batch, 1, device=self._device).round()
        with self._collection(kind, sizes.tables, sizes.rows, **options) as ours:
            models = {"hashery": Model(ours, sizes), "pytorch": Model(theirs, sizes)}
            kinds = {"hashery": optim.SGD, "pytorch": torch.optim.SGD}
            sides = {
                side: _training_step(model.to(self._device), kinds[side], inputs, labels)
                for side, model in models.items()
            }
            self._compare(f"{job}.training", sides)
            sides = {k: _inference(lambda i, x=x: x(inputs[i])) for k, x in models.items()}
            self._compare(f"{job}.inference", sides)
            with torch.no_grad():
                _require_alike(ours(inputs[0])["0"], theirs(inputs[0])["0"])

    def _zipf_ids(self, per_bag: int) -> torch.Tensor:
        sizes = self._sizes
        ids = self._random.zipf(1.05, (ID_SETS, sizes.tables, sizes.batch * per_bag)) % sizes.rows
        return torch.as_tensor(ids, device=self._device)

    def _static(self, kind: Any, rows: int, **options: Any) -> Any:
        weights = torch.zeros(rows, WIDTH, device=self._device)
        return kind.from_pretrained(weights, freeze=False, sparse=True, **options)

    @contextmanager
    def _collection(self, kind: Any, tables: int, rows: int, **options: Any) -> Iterator[Any]:
        """Tables that hold every id, as the static ones do."""
        names, modules = [f"table-{number}" for number in range(tables)], []
        for name in names:
            settings = {"init": 0, "capacity": rows, "durability": "none", **options}
            modules.append(kind.create(self._client, name, WIDTH, **settings))
            modules[-1].table.insert(np.arange(rows))
        yield EmbeddingCollection(_by_name(modules)).to(self._device)
        for name in names:
            self._client.delete(name)

    def _compare(self, job: str, sides: Mapping[str, Step]) -> None:
        """The sides take turns, so that they meet the same conditions. The first run warms up."""
        runs = [{side: self._run(step) for side, step in sides.items()} for _ in range(1 + RUNS)]
        for side, step in sides.items():
            seconds = statistics.median(run[side] for run in runs[1:])
            self._figures.report(f"{self._prefix}.{job}.{side}", seconds * 1e3, "ms")
            if job.endswith("training"):
                self._report_phases(f"{job}.{side}", step)
        if self._shows_profile:
            # Both run, so that they stay comparable.
            for side, step in sides.items():
                with cProfile.Profile() as profile:
                    self._run(step)
                if side == "hashery":
                    print(f"{job}, {self._sizes.steps} steps:", file=sys.stderr)
                    pstats.Stats(profile, stream=sys.stderr).sort_stats("tottime").print_stats(25)

    def _run(self, step: Step) -> float:
        start = self._idle_time()
        for number in range(self._sizes.steps):
            for _ in step(number % ID_SETS):
                pass
        return (self._idle_time() - start) / self._sizes.steps

    def _report_phases(self, job: str, step: Step) -> None:
        """The GPU is waited for after each phase, so they add up to more than a step."""
        times: dict[str, list[float]] = {}
        for number in range(self._sizes.steps):
            start = self._idle_time()
            for phase in step(number % ID_SETS):
                end = self._idle_time()
                times.setdefault(phase, []).append(end - start)
                start = end
        for phase, seconds in times.items():
            self._figures.report(
                f"{self._prefix}.{job}.{phase}", statistics.median(seconds) * 1e3, "ms"
            )

    def _idle_time(self) -> float:
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)
        return time.perf_counter()


class StaticTables(torch.nn.ModuleDict):
    def forward(self, inputs: Mapping[str, Any]) -> dict[str, torch.Tensor]:
        return {k: self[k](*x) if isinstance(x, tuple) else self[k](x) for k, x in inputs.items()}


class Model(torch.nn.Module):
    def __init__(self, features: torch.nn.Module, sizes: Sizes) -> None:
        super().__init__()
        self.features = features
        torch.manual_seed(0)
        widths = [sizes.tables * WIDTH, sizes.hidden, sizes.hidden, sizes.hidden // 2]
        self.dense = torch.nn.Sequential()
        for inputs, outputs in itertools.pairwise(widths):
            self.dense.extend([torch.nn.Linear(inputs, outputs), torch.nn.ReLU()])
        self.dense.append(torch.nn.Linear(widths[-1], 1))

    def forward(self, inputs: Mapping[str, Any]) -> torch.Tensor:
        return self.logits(self.features(inputs))

    def logits(self, vectors: Mapping[str, torch.Tensor]) -> torch.Tensor:
        joined = torch.cat([*vectors.values()], 1)
        with torch.autocast(joined.device.type, torch.bfloat16):
            return self.dense(joined).float()


def _training_step(model: Model, kind: Any, inputs: Sequence[Any], labels: torch.Tensor) -> Step:
    optimizer = kind(model.parameters(), lr=RATE)

    def step(number: int) -> Iterator[str]:
        optimizer.zero_grad()
        vectors = model.features(inputs[number])
        yield "lookup"
        loss = torch.nn.functional.binary_cross_entropy_with_logits(model.logits(vectors), labels)
        yield "forward"
        loss.backward()
        yield "backward"
        optimizer.step()
        yield "step"

    return step


def _bare_step(
    look_up: Callable[[int], list[torch.Tensor]], gradients: Any, kind: Any, model: Any
) -> Step:
    optimizer = kind(model.parameters(), lr=RATE)

    def step(number: int) -> Iterator[str]:
        optimizer.zero_grad()
        vectors = look_up(number)
        yield "lookup"
        torch.autograd.backward(vectors, gradients)
        yield "backward"
        optimizer.step()
        yield "step"

    return step


def _inference(run: Callable[..., object]) -> Step:
    def step(number: int) -> Iterator[str]:
        with torch.no_grad():
            run(number)
        yield "forward"

    return step


def _by_name(values: Any) -> dict[str, Any]:
    return {str(number): value for number, value in enumerate(values)}


def _require_alike(ours: torch.Tensor, theirs: torch.Tensor) -> None:
    """Both have taken the same steps from zero, and summed in different orders."""
    if not (ours - theirs).norm() < 0.2 * theirs.norm():
        raise RuntimeError("the tables have not learned what PyTorch's did")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto", help="of both: auto, cpu or cuda:N")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--trial", action="store_true", help="tiny sizes")
    parser.add_argument("--profile", action="store_true", help="also the slowest Python functions")
    parser.add_argument("--in-process", action="store_true", help="the server runs in this process")
    options = parser.parse_args()
    way: dict[str, Any] = {"in_process": True} if options.in_process else {"transport": "same_host"}
    with (
        printed_figures() as figures,
        hashery.local(device=options.device, **way) as client,
    ):
        device = client.info().device
        figures.settings = {"device": device, "torch": torch.__version__}
        sizes = TRIAL if options.trial else Sizes()
        bench = Bench(client, sizes, figures, options.profile)
        for workload in options.only:
            getattr(bench, workload)()
            torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
