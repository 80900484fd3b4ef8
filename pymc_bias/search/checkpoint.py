"""Keep a search's finished steps and folds on disk, so that it can resume."""

import hashlib
import os
from pathlib import Path

import numpy as np

from pymc_bias.common.errors import InputError
from pymc_bias.saving import File, read, write
from pymc_bias.search.path import Checkpoint


def fingerprint(*parts: object) -> str:
    digest = hashlib.sha256()
    for part in parts:
        is_array = isinstance(part, np.ndarray)
        digest.update(np.ascontiguousarray(part).data if is_array else repr(part).encode())
    return digest.hexdigest()


def resume(file: File, expected: str) -> Checkpoint:
    if not Path(file).exists():
        # Writing at once shows an unusable place before any work can be lost.
        record(file, fresh := Checkpoint(expected))
        return fresh
    found = read(file)
    if not isinstance(found, Checkpoint) or found.fingerprint != expected:
        raise InputError(
            f"{os.fspath(file)!r} is not a checkpoint of this search: the data, the model or the "
            f"settings differ. Restore them, or give another file."
        )
    return found


def record(file: File | None, checkpoint: Checkpoint) -> None:
    if file is not None:
        write(checkpoint, file)
