"""A progress bar that appears only once a search has proved slow."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from pymc_bias.common.workers import Map

if TYPE_CHECKING:
    from rich import progress

_QUIET_SECONDS = 2.0


class Progress:
    """Counts in steps of the main search; the total is an estimate that may be revised."""

    def __init__(self, enabled: bool) -> None:
        self._show_at = time.monotonic() + _QUIET_SECONDS if enabled else float("inf")
        self._bar: progress.Progress | None = None
        self._label, self._done, self._total = "Searching", 0.0, 1.0

    def update(self, label: str, done: float, total: float) -> None:
        self._label, self._done, self._total = label, done, total
        if self._bar is None and time.monotonic() > self._show_at:
            self._open()
        if self._bar is not None:
            self._bar.update(self._task, description=label, completed=done, total=total)

    def counting(self, mapper: Map) -> Map:
        """A `map` over one step's candidates that moves the bar as each is fitted."""

        def counted(function: Callable[..., object], items: Sequence[object]) -> Iterator[object]:
            for result in mapper(function, items):
                self.update(self._label, self._done + 1 / (len(items) + 1), self._total)
                yield result

        return counted

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()

    def _open(self) -> None:
        from rich import progress
        from rich.console import Console

        console = Console(stderr=True)
        self._bar = progress.Progress(
            *progress.Progress.get_default_columns(),
            console=console,
            disable=not (console.is_terminal or console.is_jupyter),
            transient=True,
            redirect_stdout=False,
            speed_estimate_period=3600,
        )
        self._task = self._bar.add_task(self._label)
        self._bar.start()
