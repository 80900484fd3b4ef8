"""Run a search and its folds, with progress, checkpoints and a safe Ctrl-C."""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pymc_bias.common.errors import InputError
from pymc_bias.common.regression import Regression
from pymc_bias.engines.protocol import Context
from pymc_bias.saving import File
from pymc_bias.search.checkpoint import record
from pymc_bias.search.loop import Plan, Search
from pymc_bias.search.path import INTERRUPTED, Checkpoint, Path, Validation
from pymc_bias.search.policies import PATIENCE
from pymc_bias.search.progress import Progress
from pymc_bias.search.validation import search_fold


@dataclass(frozen=True, eq=False)
class Outcome:
    """`not_validated` says why a validation that was wanted is missing."""

    path: Path
    validation: Validation | None = None
    not_validated: str | None = None


class Runner:
    """`folds` is a `Validation` still without results, or None."""

    def __init__(
        self,
        plan: Plan,
        data: Regression,
        folds: Validation | None,
        state: Checkpoint,
        file: File | None,
        executor: Executor | None,
        show_progress: bool,
    ) -> None:
        self.plan, self.data, self.folds, self.state, self.file = plan, data, folds, state, file
        self.map: Callable[..., Iterable[Any]] = executor.map if executor else map
        self.progress = Progress(show_progress)
        self.fold_count = int(folds.fold_of_row.max()) + 1 if folds else 0

    def run(self) -> Outcome:
        with closing(self.progress):
            try:
                path = self._search()
                return self._validate(path, self.folds) if self.folds else Outcome(path)
            except KeyboardInterrupt:
                if self.state.path is None:
                    raise
        path = replace(self.state.path, stop=self.state.path.stop or INTERRUPTED)
        return Outcome(path, not_validated="it was interrupted" if self.folds else None)

    def _search(self) -> Path:
        if self.state.path and self.state.path.stop:
            return self.state.path
        context = Context(self.plan.seed, self.progress.counting(self.map))
        search = Search(self.plan, self.data, context, self.state.path)
        path = self.state.path = search.path
        self._report(path)
        for _ in search.run():
            record(self.file, self.state)
            self._report(path)
        record(self.file, self.state)
        return path

    def _report(self, path: Path) -> None:
        size, available = len(path.steps), len(self.data.layout.terms) - len(path.forced)
        expected = self.plan.max_terms or max(self.plan.policy.suggest(path) + PATIENCE, size + 1)
        total = min(expected, available) * (1 + self.fold_count)
        self.progress.update(f"Searching, size {size}", size, total)

    def _validate(self, path: Path, folds: Validation) -> Outcome:
        length, done = len(path.steps), self.state.folds
        run_fold = partial(search_fold, self.plan, self.data, folds.fold_of_row, length)
        try:
            for result in self.map(run_fold, range(len(done), self.fold_count)):
                done.append(result)
                record(self.file, self.state)
                label = f"Validating, {len(done)} of {self.fold_count} folds"
                self.progress.update(
                    label, length * (1 + len(done)), length * (1 + self.fold_count)
                )
        except InputError as error:
            return Outcome(path, not_validated=f"a fold failed. {str(error).rstrip('.')}")
        if not all(np.isfinite(fold.at_suggestion).all() for fold in done):
            return Outcome(path, not_validated="a held-out row has no finite predictive density")
        return Outcome(path, replace(folds, folds=tuple(done)))
