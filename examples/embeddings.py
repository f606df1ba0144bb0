"""Trains a recommender's embeddings on the server, with nothing but NumPy.

A step is two calls: one looks up the vectors of both tables, and one applies their gradients.
Needs a running hasheryd, at $HASHERY_SERVER or the default address.
"""

import numpy as np

import hashery

USERS, ITEMS, WIDTH, BATCH, STEPS = 2000, 500, 16, 4096, 40


def main() -> None:
    random = np.random.default_rng(0)
    # Ids are any 64-bit numbers. A user clicks on the items that suit a hidden taste.
    user_ids, item_ids = random.integers(2**63, size=USERS), random.integers(2**63, size=ITEMS)
    tastes, styles = random.normal(size=(USERS, 2)), random.normal(size=(ITEMS, 2))

    with hashery.connect() as client:
        users, items = (
            client.create_table(
                name,
                columns={"embedding": ("float32", WIDTH)},
                defaults={"embedding": hashery.Normal(0, 0.1, seed=seed)},
                exist_ok=True,
            )
            for seed, name in enumerate(["shoppers", "items"])
        )
        rule = hashery.Adagrad(lr=0.2)
        for step in range(STEPS + 1):
            who, what = random.integers(USERS, size=BATCH), random.integers(ITEMS, size=BATCH)
            clicked = (tastes[who] * styles[what]).sum(axis=1) > 0

            # An id that is new gets a row, and a random vector.
            new = {"insert": True}
            pooled = client.pool_many([(users, user_ids[who], new), (items, item_ids[what], new)])
            user, item = (answer.values for answer in pooled)
            chance = 1 / (1 + np.exp(-(user * item).sum(axis=1)))
            error = (chance - clicked)[:, None]
            client.update_many(
                [
                    (users, user_ids[who], error * item, rule),
                    (items, item_ids[what], error * user, rule),
                ]
            )
            if step % 10 == 0:
                print(f"step {step:2}: {np.mean((chance > 0.5) == clicked):.0%} of clicks foretold")
        print(f"the server holds the vectors of {len(users):,} shoppers and {len(items):,} items")


if __name__ == "__main__":
    main()
