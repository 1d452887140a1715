"""The progress bar of runs and exports."""

import sys
import time
from typing import Any

_DELAY = 1.0  # the seconds before a bar appears unasked


class Progress:
    """A progress bar on stderr, which counts up to `total`.

    `wanted` is True or False to show or hide it. With None it appears once a run proves long, and only in a
    terminal or a notebook.
    """

    def __init__(self, total: int, wanted: bool | None, unit: str = "replicates") -> None:
        self._total, self._done = total, 0
        self._bar: Any = None
        self._due = time.monotonic() + (0 if wanted else _DELAY)
        self._wanted, self._unit = wanted, unit

    def advance(self, count: int) -> None:
        """Add `count` to the work that is done."""
        self._done += count
        if self._bar is not None:
            self._bar.update(count)
        elif self._wanted is not False and time.monotonic() >= self._due:
            from tqdm import tqdm

            # None leaves it to tqdm, which draws only on a terminal.
            hide = False if self._wanted or "ipykernel" in sys.modules else None
            self._bar = tqdm(
                total=self._total, initial=self._done, unit=f" {self._unit}", unit_scale=True, disable=hide
            )

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
