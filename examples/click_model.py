"""Two processes train a click model on one shared embedding table, and a third scores it.

Users and items have sparse 64-bit ids, which get their vectors when they are first seen. The chance
of a click comes from the dot product of the two vectors.
"""

import torch

import hashery
from hashery.torch import Embedding

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def simulate_clicks(count: int, seed: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Pairs of a user's and an item's id, and whether their hidden tastes led to a click."""
    world = torch.Generator().manual_seed(0)
    ids = torch.randint(2**62, (1000,), generator=world)
    tastes = torch.randn(1000, 4, generator=world)
    visits = torch.Generator().manual_seed(seed)
    pairs = torch.randint(500, (count, 2), generator=visits) + torch.tensor([0, 500])
    clicked = torch.bernoulli(torch.sigmoid(3 * tastes[pairs].prod(1).sum(1)), generator=visits)
    return ids[pairs].to(DEVICE), clicked.to(DEVICE)


def predict(embedding: Embedding, pairs: torch.Tensor) -> torch.Tensor:
    users, items = embedding(pairs).unbind(1)
    return (users * items).sum(1)


def train(rank: int, embedding: Embedding) -> None:
    torch.set_num_threads(1)
    pairs, clicked = simulate_clicks(200_000, seed=1 + rank)
    for batch, labels in zip(pairs.split(2000), clicked.split(2000), strict=True):
        logits = predict(embedding, batch)
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, labels)
        loss.backward()  # This also updates the table.
    print(f"trainer {rank} on {DEVICE}: last loss {loss.item():.3f}")


def accuracy(embedding: Embedding) -> float:
    pairs, clicked = simulate_clicks(20_000, seed=99)
    return float(((predict(embedding.eval(), pairs) > 0) == clicked).float().mean())


def main() -> None:
    with hashery.local() as client:
        embedding = Embedding.create(client, "ids", 8, lr=200, init=hashery.Normal(0, 0.1))
        print(f"before: accuracy {accuracy(embedding):.1%}, {len(embedding.table)} ids")
        torch.multiprocessing.spawn(train, (embedding.train(),), nprocs=2)
        print(f"after: accuracy {accuracy(embedding):.1%}, {len(embedding.table)} ids")


if __name__ == "__main__":
    main()
