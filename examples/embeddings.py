"""Maps sparse 64-bit ids to dense rows and embeddings, as a recommender does.

Needs a running hasheryd, at $HASHERY_SERVER or the default address.
"""

import numpy as np

import hashery


def main() -> None:
    random = np.random.default_rng(0)
    catalogue = random.integers(0, 2**63, size=200_000)
    # A few items get most of the clicks.
    clicks = catalogue[(len(catalogue) * random.random(1_000_000) ** 4).astype(np.int64)]

    with hashery.connect() as client:
        items = client.create_table(
            "items", key="int64", columns={"embedding": ("float32", 16)}, exist_ok=True
        )

        done = items.insert(clicks)
        new_ids = clicks[done.inserted]
        print(f"insert  {len(clicks):,} clicks hold {len(new_ids):,} new ids")
        print(f"        the first clicks have rows {done.rows[:12]}")

        vectors = random.standard_normal((len(new_ids), 16), dtype=np.float32)
        items.insert(new_ids, {"embedding": vectors}, on_conflict="replace")

        got = items.find(catalogue)
        print(f"find    {got.found.sum():,} of the catalogue's {len(catalogue):,} ids were clicked")
        print(f"        the first one's embedding starts {got['embedding'][0, :4].round(2)}")

        erased = items.erase(catalogue[-1000:]).erased
        print(f"erase   {erased.sum():,} ids go, and {len(items):,} stay")


if __name__ == "__main__":
    main()
