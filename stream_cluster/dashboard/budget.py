"""Keeping the cost of watching a stream to a share of its time."""

import time

_SAVINGS = 0.03  # seconds that may be spent in one go after a quiet spell


class Budget:
    """Check `available`, then do the work inside a `with` block."""

    def __init__(self, share: float) -> None:
        self._share = share
        self._paid_off = self._began = float("-inf")
        self._last_cost = 0.0

    @property
    def available(self) -> bool:
        return time.monotonic() >= self._paid_off - _SAVINGS / self._share

    def __enter__(self) -> None:
        self._began = time.monotonic()

    def __exit__(self, *error: object) -> None:
        cost = time.monotonic() - self._began
        # A one-off, such as compiling a kernel, must not freeze the display for minutes.
        charged, self._last_cost = min(cost, 2 * self._last_cost + _SAVINGS), cost
        self._paid_off = max(self._paid_off, self._began) + charged / self._share
