"""Every dtype, and NumPy arrays that hold its values. A bfloat16 is held in a float32."""

import numpy as np

INTEGER_DTYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOAT_DTYPES = ["float16", "bfloat16", "float32", "float64"]
ALL_DTYPES = ["bool", *INTEGER_DTYPES, *FLOAT_DTYPES]


def bits(array):
    """Tells apart what == does not: the two zeros, and one NaN from another."""
    return array.view(f"u{array.itemsize}")


def round_to(dtype, floats):
    with np.errstate(all="ignore"):
        if dtype != "bfloat16":
            return floats.astype(dtype)
        single = floats.astype(np.float32)
    upper, lower = np.divmod(bits(single), np.uint32(2**16))
    upper += (lower > 0x8000) | ((lower == 0x8000) & (upper % 2 == 1))
    return np.where(np.isnan(single), np.float32("nan"), (upper << 16).view(np.float32))


def random_values(random, dtype, shape):
    """Values from all over the dtype's range."""
    if dtype == "bool":
        return random.random(shape) < 0.5
    if dtype == "bfloat16":
        return round_to(dtype, random_values(random, "float32", shape))
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer(random.bytes(size), dtype).reshape(shape)
