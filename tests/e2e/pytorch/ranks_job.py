"""Two ranks of DistributedDataParallel. It takes a server, a name, a device and a folder."""

import sys
from datetime import timedelta

import pytest
import torch
from sides import Model, Ours, compare
from torch.nn.parallel import DistributedDataParallel

import hashery
from hashery.torch import Embedding, optim

ADDRESS, NAME, DEVICE, FOLDER = sys.argv[1:]


def scaled_clipped_and_accumulated(side, rank):
    model = DistributedDataParallel(Model(side))
    optimizer = side.optim.Adagrad(model.parameters(), lr=0.1, eps=0.01)
    scaler, norms = torch.amp.GradScaler(side.device.type), []
    for step in range(4):
        optimizer.zero_grad()
        with model.no_sync():
            scaler.scale(model(step + 10 * rank)).backward()
            if (step, rank) == (1, 1):
                (model.module.features["sum"](side.ids(0, 1, 1)).sum() * torch.inf).backward()
        for part in (1, 2):
            scaler.scale(model(step + 10 * rank + part)).backward()
        if step > 1:
            scaler.unscale_(optimizer)
            norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5))
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() == 2**15
    return norms, model.module.head.weight


def with_a_table_that_one_rank_leaves_out(side, rank):
    features = side.collection({"a": side.embedding(), "b": side.embedding()})
    model = DistributedDataParallel(features, find_unused_parameters=True)
    optimizer = side.optim.SGD(model.parameters(), lr=0.1)
    for step in range(2):
        optimizer.zero_grad()
        model({"ab"[rank]: side.ids(step, 30)})["ab"[rank]].square().sum().backward()
        optimizer.step()


def check_one_weight(client, rank):
    ids = torch.tensor([1], device=DEVICE)
    model = DistributedDataParallel(Embedding.create(client, f"{NAME}.one", 1, init=1).to(DEVICE))
    optimizer = optim.SGD(model.parameters(), lr=0.125)
    state = model.state_dict()
    for _ in range(2):
        model.load_state_dict(state)
        optimizer.zero_grad()
        model(ids).backward()
        optimizer.step()
        assert model(ids).item() == 0.875
        torch.distributed.barrier()

    (model(ids) * (torch.nan if rank else 1)).backward()
    with pytest.raises(hashery.Error, match="finite"):
        optimizer.step()
    with pytest.raises(hashery.FailedPreconditionError, match="DistributedDataParallel"):
        torch.distributed.all_reduce(model.module.weight.grad.data)
    with model.no_sync():
        model(ids).backward()
    with pytest.raises(hashery.FailedPreconditionError, match="outside no_sync"):
        optimizer.step()
    apart = DistributedDataParallel(Embedding.create(client, f"{NAME}.rank{rank}", 1).to(DEVICE))
    with pytest.raises(hashery.FailedPreconditionError, match="another rank has another table"):
        apart(ids)


def check_a_module_with_lr(client):
    embedding = Embedding.create(client, f"{NAME}.fused", 1, init=1, lr=0.125)
    head = torch.nn.Linear(1, 1)
    torch.nn.init.ones_(head.weight)
    model = DistributedDataParallel(torch.nn.Sequential(embedding, head).to(DEVICE))
    for trains in (False, False, True):
        embedding.train(trains)
        model(torch.tensor([1], device=DEVICE)).backward()
    torch.distributed.barrier()
    assert embedding.table.find([1])["embedding"].item() == 0.75


def run(rank):
    torch.set_num_threads(1)
    torch.distributed.init_process_group(
        "gloo", f"file://{FOLDER}/store", timedelta(seconds=120), world_size=2, rank=rank
    )
    with hashery.connect(ADDRESS) as client:
        runs = [Ours(client, f"{NAME}.{x}", torch.device(DEVICE)) for x in "abc"]
        compare(runs[0], lambda side: scaled_clipped_and_accumulated(side, rank), tolerance=1e-4)
        scaled_clipped_and_accumulated(runs[1], rank)
        torch.testing.assert_close(runs[0].vectors(), runs[1].vectors(), rtol=0, atol=0)
        compare(runs[2], lambda side: with_a_table_that_one_rank_leaves_out(side, rank))
        check_one_weight(client, rank)
        check_a_module_with_lr(client)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    # Forking spares each rank the imports, of which the compiler's takes seconds.
    import torch._dynamo

    torch.multiprocessing.start_processes(run, nprocs=2, start_method="fork")
