"""What becomes of a table's gradients between `backward()` and the optimizer's step."""

import warnings

import pytest
from deployment import also_in_process

import hashery

torch = pytest.importorskip("torch")
from sides import Model, Ours  # noqa: E402
from torch.nn.utils import clip_grad_value_  # noqa: E402

from hashery.torch import Embedding, EmbeddingBag, EmbeddingCollection, optim  # noqa: E402


@pytest.mark.parametrize("foreach", [False, True])
def test_a_zeroed_gradient_has_no_ids(cpu_client, name, foreach):
    embedding = Embedding.create(cpu_client, name, 1, init=1)
    optimizer = optim.SGD(embedding.parameters(), lr=0.5, weight_decay=1, foreach=foreach)
    embedding(torch.tensor([5])).backward()
    optimizer.zero_grad(set_to_none=False)
    optimizer.step()
    assert embedding(torch.tensor([5])).item() == 1


@pytest.mark.parametrize("transport", ["in_process"])
@pytest.mark.parametrize("alone", [False, True])
def test_a_large_gradient_is_not_copied_and_must_last_until_the_step(
    client, name, torch_device, alone, monkeypatch
):
    monkeypatch.setattr("hashery.torch._held._LEAST_BORROWED_BYTES", 1)
    module = Embedding.create(client, name, 2, init=0)
    model, optimizer = EmbeddingCollection({"a": module}), optim.SGD(module.parameters(), lr=1)
    ids, gradient = torch.arange(3, device=torch_device), torch.ones(3, 2, device=torch_device)

    def backward():
        (module(ids) if alone else model({"a": ids})["a"]).backward(gradient)

    with monkeypatch.context() as patch:
        patch.setattr("hashery.torch._held.HeldGradients._keep_copies", None)
        for _ in range(3):
            optimizer.zero_grad()
            backward()
            optimizer.step()
    optimizer.zero_grad()
    backward()
    module.weight.grad.mul_(2)
    optimizer.step()
    assert (module(ids).tolist(), gradient.tolist()) == ([[-5, -5]] * 3, [[1, 1]] * 3)

    optimizer.zero_grad()
    backward()
    gradient.zero_()
    with pytest.raises(hashery.FailedPreconditionError, match="changed in place after backward"):
        optimizer.step()
    optimizer.zero_grad(set_to_none=False)
    optimizer.zero_grad()
    # A buffer that is filled anew for each part of a batch.
    for part in (1, 2):
        vectors = module(ids) if alone else model({"a": ids})["a"]
        vectors.backward(gradient.fill_(part))
    optimizer.step()
    assert module(ids).tolist() == [[-8, -8]] * 3


@pytest.mark.parametrize("transport", ["in_process"])
@pytest.mark.parametrize("lr", [None, 1])
def test_a_gradient_of_zeros_may_have_no_memory(cpu_client, name, lr, monkeypatch):
    monkeypatch.setattr("hashery.torch._held._LEAST_BORROWED_BYTES", 1)
    module = Embedding.create(cpu_client, name, 2, init=3, lr=lr)
    module(torch.tensor([5])).sgn().sum().backward()
    optim.SGD(module.parameters(), lr=1).step()
    assert module(torch.tensor([5])).tolist() == [[3, 3]]


@pytest.mark.parametrize("key", ["uint64", "uint8", ("int32", 3)])
def test_any_key_type_can_be_clipped(cpu_client, name, torch_device, key):
    bag = EmbeddingBag.create(cpu_client, name, 1, key=key, init=0, mode="sum")
    ids = torch.tensor([[7, 200, 7]], device=torch_device)
    ids = ids[..., None].expand(1, 3, 3) if key == ("int32", 3) else ids.to(getattr(torch, key))
    optimizer = optim.SGD(bag.parameters(), lr=1)
    (bag(ids) + bag(ids)).backward()
    assert bag.weight.grad.tolist() == [[4], [2]]
    clip_grad_value_(bag.parameters(), 3)
    optimizer.step()
    assert bag(ids).item() == -8


@also_in_process
def test_a_gradient_that_is_not_finite_changes_nothing(client, name, torch_device):
    ours = Ours(client, name, torch_device)
    model = Model(ours)
    optimizer, head = optim.SGD(model.parameters(), lr=0.1), model.head.weight.clone()
    (model(0) + torch.nan * model.features["sum"](ours.ids(0, 1, 1)).sum()).backward()
    with pytest.raises(hashery.InvalidArgumentError, match="finite"):
        optimizer.step()
    torch.testing.assert_close(
        (ours.vectors(), model.head.weight), (ours.starts, head), rtol=0, atol=0
    )


@pytest.mark.parametrize("scales", [False, True])
def test_the_gradient_of_padding_or_of_an_empty_bag_may_be_anything(cpu_client, name, scales):
    embedding = Embedding.create(cpu_client, name, 1, init=0, padding_idx=0)
    bags = [EmbeddingBag(embedding.table, padding_idx=x) for x in (0, None)]
    ids, gradient = torch.tensor([5, 0]), torch.tensor([[1], [torch.nan]])
    for module, inputs in (
        (embedding, [ids]),
        (bags[0], [ids[:, None]]),
        (bags[1], [ids[:1], torch.tensor([0, 1])]),
    ):
        optimizer = optim.SGD(module.parameters(), lr=1)
        scaler = torch.amp.GradScaler("cpu", enabled=scales)
        scaler.scale(module(*inputs)).backward(gradient)
        scaler.step(optimizer)
    assert embedding(ids).tolist() == [[-3], [0]]


def test_gradients_that_no_optimizer_will_apply_are_warned_of(cpu_client, name):
    embedding, ids = Embedding.create(cpu_client, name, 2), torch.tensor([5])
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        embedding(ids).sum().backward()
    with pytest.warns(UserWarning, match="nothing applies.*hashery.torch.optim.*lr="):
        embedding(ids).sum().backward()


@pytest.mark.parametrize(
    "combine",
    [
        lambda weight, saved: setattr(weight, "grad", saved),
        lambda weight, saved: weight.grad.add_(saved / 2),
        lambda weight, saved: saved + weight.grad,
        lambda weight, saved: torch._foreach_add_([weight.grad], [saved]),
    ],
    ids=["assigned", "added", "added_to", "foreach"],
)
def test_a_saved_gradient_combines_only_with_one_of_the_same_ids(cpu_client, name, combine):
    module = Embedding.create(cpu_client, name, 2)

    def backward(ids):
        module.zero_grad()
        module(torch.tensor(ids)).sum().backward()

    backward([1, 2, 2])
    saved = module.weight.grad.clone()
    backward([2, 1])
    combine(module.weight, saved)
    backward([2, 3])
    with pytest.raises(hashery.FailedPreconditionError, match="rows are those of different ids"):
        combine(module.weight, saved)
    assert module.weight.grad.tolist() == [[1, 1], [1, 1]]
