"""Trains a DLRM-like click model with bags, Adagrad and mixed precision, and resumes it.

Only the lines marked "Hashery" differ from plain PyTorch, where ids would have to be numbered
from 0 first. The run that is resumed from a checkpoint ends with the weights of the unbroken one.

With --in-process the server runs inside this program, and others can still read its tables:

    python examples/dlrm.py --in-process --serve 60
    hashery --server ADDRESS describe unbroken.user
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from torch import nn

import hashery
from hashery.torch import EmbeddingBag, EmbeddingCollection, optim  # Hashery

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
HALF = torch.float16 if DEVICE == "cuda" else torch.bfloat16
# Each feature, and the most ids that one sample has of it.
FEATURES = {"user": 1, "item": 1, "tags": 4}
NUMBERS, WIDTH, BATCH, STEPS = 4, 16, 512, 60


def simulate_batch(seed: int) -> tuple[torch.Tensor, dict[str, Any], torch.Tensor]:
    """Numbers, bags of sparse 64-bit ids, and clicks that follow from the ids' hidden appeal."""
    world, random = torch.Generator().manual_seed(0), torch.Generator().manual_seed(1 + seed)
    numbers = torch.randn(BATCH, NUMBERS, generator=random)
    bags, appeal = {}, numbers[:, 0].clone()
    for name, most in FEATURES.items():
        ids, appeals = (
            torch.randint(2**62, (300,), generator=world),
            torch.randn(300, generator=world),
        )
        lengths = torch.randint(1, most + 1, (BATCH,), generator=random)
        picks = torch.randint(300, (int(lengths.sum()),), generator=random)
        bags[name] = ids[picks].to(DEVICE), (lengths.cumsum(0) - lengths).to(DEVICE)
        appeal.index_add_(0, torch.repeat_interleave(lengths), appeals[picks])
    clicked = torch.bernoulli(torch.sigmoid(3 * appeal), generator=random)
    return numbers.to(DEVICE), bags, clicked.to(DEVICE)


class Dlrm(nn.Module):
    def __init__(self, client: hashery.Client, run: str) -> None:
        super().__init__()
        start = hashery.Normal(0, 0.01)
        self.features = EmbeddingCollection(  # Hashery, for a ModuleDict of nn.EmbeddingBag
            {
                name: EmbeddingBag.create(client, f"{run}.{name}", WIDTH, mode="sum", init=start)
                for name in FEATURES
            }
        )
        self.bottom = nn.Sequential(nn.Linear(NUMBERS, WIDTH), nn.ReLU())
        count = 1 + len(FEATURES)
        self.top = nn.Sequential(
            nn.Linear(count * (count + WIDTH), 32), nn.ReLU(), nn.Linear(32, 1)
        )

    def forward(self, numbers: torch.Tensor, bags: dict[str, Any]) -> torch.Tensor:
        pooled = self.features(bags)  # Hashery, for a loop over the ModuleDict
        vectors = torch.stack([self.bottom(numbers), *pooled.values()], 1)
        products = vectors @ vectors.transpose(1, 2)
        return self.top(torch.cat([vectors, products], 2).flatten(1)).squeeze(1)


def train(client: hashery.Client, run: str, checkpoint: Path) -> Dlrm:
    """Goes on from the checkpoint if there is one, and else saves it halfway."""
    model: Dlrm = Dlrm(client, run).to(DEVICE)
    optimizer = optim.Adagrad(model.parameters(), lr=0.05)  # Hashery, for torch.optim.Adagrad
    scaler = torch.amp.GradScaler(DEVICE, init_scale=1024)
    parts = {"model": model, "optimizer": optimizer, "scaler": scaler}
    first_step = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True)
        first_step = saved["step"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])

    for step in range(first_step, STEPS):
        numbers, bags, clicked = simulate_batch(step)
        optimizer.zero_grad()
        with torch.autocast(DEVICE, HALF):
            loss = nn.functional.binary_cross_entropy_with_logits(model(numbers, bags), clicked)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        if step + 1 == STEPS // 2:
            states = {name: part.state_dict() for name, part in parts.items()}
            torch.save({"step": step + 1, **states}, checkpoint)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--in-process", action="store_true", help="runs the server in this process")
    parser.add_argument("--serve", type=float, default=0, metavar="SECONDS", help="after training")
    options = parser.parse_args()
    torch.manual_seed(0)
    numbers, bags, clicked = simulate_batch(STEPS)
    logits = []
    with (
        hashery.local(in_process=options.in_process) as client,
        tempfile.TemporaryDirectory() as folder,
    ):
        print(f"serving at {client.address}", flush=True)
        for run in ("unbroken", "resumed"):
            model = train(client, run, Path(folder) / "checkpoint.pt")
            with torch.no_grad():
                logits.append(model(numbers, bags))
            print(f"{run} on {DEVICE}: accuracy {((logits[-1] > 0) == clicked).float().mean():.1%}")
        print(f"the two runs {'agree' if torch.equal(*logits) else 'differ'}", flush=True)
        time.sleep(options.serve)


if __name__ == "__main__":
    main()
