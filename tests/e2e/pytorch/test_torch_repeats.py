"""A collection's later steps take a short way, which must keep all that the first one promises."""

import pytest

import hashery
from hashery._calls.receipts import Shown

torch = pytest.importorskip("torch")
from hashery.torch import Embedding, EmbeddingCollection, optim  # noqa: E402

pytestmark = pytest.mark.parametrize("transport", ["auto", "in_process"])


class Trainer:
    """Two tables, whose vectors start at 0 and get gradients of 1. It has taken two steps."""

    def __init__(self, client, name, device):
        modules = {x: Embedding.create(client, f"{name}.{x}", 2, init=0) for x in "ab"}
        self.model = EmbeddingCollection(modules).to(device)
        self.optimizer = optim.SGD(self.model.parameters(), lr=1)
        self.inputs = dict.fromkeys("ab", torch.tensor([5], device=device))
        self.step(), self.step()

    def backward(self, gradient=1):
        self.optimizer.zero_grad()
        (gradient * sum(self.model(self.inputs).values())).sum().backward()

    def step(self):
        self.backward()
        self.optimizer.step()

    def vectors(self):
        return [x[0].tolist() for x in self.model(self.inputs).values()]


@pytest.fixture
def trainer(client, name, torch_device):
    return Trainer(client, name, torch_device)


def test_each_step_has_its_own_rate(trainer):
    for rate in (4, 0, 0.5):
        trainer.optimizer.param_groups[0]["lr"] = rate
        trainer.step()
    assert trainer.vectors() == [[-6.5] * 2] * 2


def test_a_refused_update_says_why_and_changes_nothing(trainer):
    trainer.backward(torch.inf)
    with pytest.raises(hashery.InvalidArgumentError, match="finite"):
        trainer.optimizer.step()
    trainer.step()
    assert trainer.vectors() == [[-3] * 2] * 2


def test_handles_get_each_steps_receipts_and_hear_of_a_loss_once(client, trainer):
    table = trainer.model["b"].table
    own, fresh = table._seen.receipts[0], client.table(table.name)
    before = own.held.receipts
    trainer.step()
    fresh.find([5])
    assert before < own.held.receipts == fresh._seen.receipts[0].held.receipts

    # It shows a version that the table never had.
    receipt = own.held.receipts[0]
    own.held = Shown((receipt[:8] + b"no epoch" + receipt[16:],))
    with pytest.raises(hashery.DataLossError, match=table.name):
        trainer.step()
    trainer.step()
    assert trainer.vectors() == [[-4] * 2] * 2


@pytest.mark.parametrize("width", [1, 100])
def test_a_table_that_is_replaced_gives_its_own_width(client, trainer, width):
    name = trainer.model["a"].table.name
    client.delete(name)
    with pytest.raises(hashery.NotFoundError, match=name):
        trainer.vectors()
    Embedding.create(client, name, width, init=7)
    assert [trainer.vectors() for _ in range(3)] == [[[7] * width, [-2] * 2]] * 3


def test_a_closed_client_is_refused(client, trainer):
    client.close()
    with pytest.raises(hashery.FailedPreconditionError, match="closed"):
        trainer.step()
