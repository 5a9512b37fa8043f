"""Random tests try a few seeds in the quick suite, and all of them under `--all`."""

import pytest


def seeds(count, *, quick):
    cases = [
        pytest.param(seed, marks=[pytest.mark.slow] * (seed >= quick)) for seed in range(count)
    ]
    return pytest.mark.parametrize("seed", cases)
