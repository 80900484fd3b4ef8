"""Keep a search's finished steps and folds on disk, so that it can resume."""

import os
from dataclasses import dataclass, field, replace

from pymc_bias.common.errors import InputError
from pymc_bias.engines.one_by_one import describe_failure
from pymc_bias.search.fingerprint import describe_search, fingerprint_of
from pymc_bias.search.loop import Plan
from pymc_bias.search.models import OwnModels, Regressions
from pymc_bias.search.path import Path
from pymc_bias.search.splitters import Split
from pymc_bias.search.stored import restore_work, store_work
from pymc_bias.search.validation import Fold
from pymc_bias.storage import files
from pymc_bias.storage.format1.checkpoint import adopt
from pymc_bias.storage.groups import Group

KIND = "checkpoint"


@dataclass(eq=False)
class Checkpoint:
    """Without a `file`, it only collects the work.

    Attributes:
        folds: By their place among the splits.
        write_error: Why the last write failed. The search goes on regardless.
    """

    file: str | os.PathLike[str] | None = None
    fingerprint: str = ""
    path: Path | None = None
    folds: dict[int, Fold] = field(default_factory=dict)
    write_error: str | None = None

    @classmethod
    def open(
        cls,
        file: str | os.PathLike[str] | None,
        plan: Plan,
        models: Regressions | OwnModels,
        splits: list[Split],
    ) -> "Checkpoint":
        """With any work that the file holds of this search."""
        if file is None:
            return cls()
        search = describe_search(plan, models, splits)
        checkpoint = cls(file, fingerprint_of(search))
        if os.path.exists(file):
            root, name = files.read(file, Group), os.fspath(file)
            if root.get("kind") != KIND:
                raise InputError(
                    f"{name!r} is a saved result, not a checkpoint. Open it with pb.load, or give "
                    f"another file as checkpoint=."
                )
            if "format1" in root:
                adopt(root, name, search, plan.max_terms)
            elif root.get("fingerprint") != checkpoint.fingerprint:
                raise InputError(
                    f"{name!r} is not a checkpoint of this search: the data, the model or the "
                    f"settings differ. Restore them, or give another file."
                )
            family = models.design.family if isinstance(models, Regressions) else None
            checkpoint.path, checkpoint.folds = restore_work(root, family)
        # Writing at once shows an unusable place before any work can be lost.
        files.write(checkpoint._content(), file)
        return checkpoint

    def record_path(self, path: Path) -> None:
        """A shorter search leaves the steps of a longer one in place."""
        if not _goes_further(self.path, path):
            self.path = path
            self._write()

    def record_fold(self, number: int, fold: Fold) -> None:
        known = self.folds[number].path if number in self.folds else None
        is_shorter = fold.path and _goes_further(known, fold.path)
        self.folds[number] = replace(fold, path=known) if is_shorter else fold
        self._write()

    def _write(self) -> None:
        if self.file is None:
            return
        try:
            files.write(self._content(), self.file)
            self.write_error = None
        except Exception as error:
            self.write_error = describe_failure(error).rstrip(".")

    def _content(self) -> Group:
        about = {"kind": KIND, "fingerprint": self.fingerprint}
        return Group(about | store_work(self.path, self.folds))


def _goes_further(known: Path | None, path: Path) -> bool:
    terms = known.terms if known else ()
    return len(terms) > len(path.terms) and terms[: len(path.terms)] == path.terms
