"""Keeps a device as busy as a training job does: prints "ready", and trains until it is killed.

Processes take turns on a GPU, so a server's latency beside this one is what a trainer's own
lookups would meet.
"""

import argparse
from collections.abc import Callable

import torch


def make_step(device: torch.device) -> Callable[[], float]:
    width, batch = (4096, 4096) if device.type == "cuda" else (512, 256)

    torch.manual_seed(0)
    with device:
        layers = [(torch.nn.Linear(width, width), torch.nn.GELU()) for _ in range(8)]
        model = torch.nn.Sequential(*(part for layer in layers for part in layer))
        inputs, targets = torch.randn(batch, width), torch.randn(batch, width)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)

    def step() -> float:
        optimizer.zero_grad()
        with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
            loss = torch.nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        # Waits for the step, as a trainer that logs its loss does.
        return float(loss.item())

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="such as cuda:1. Default: the first GPU, or else the CPU")
    default = "cuda:0" if torch.cuda.is_available() else "cpu"
    step = make_step(torch.device(parser.parse_args().device or default))
    step()
    print("ready", flush=True)
    while True:
        step()


if __name__ == "__main__":
    main()
