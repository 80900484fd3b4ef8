"""Write a file whole or not at all, and refuse one that has changed since."""

import errno
import hashlib
import os
import shutil
import stat
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO, TypeVar

from pymc_bias.common.errors import InputError
from pymc_bias.storage.groups import Group

FORMAT = 2
"""Raised only when a name goes or changes its meaning; that takes a migration."""
_FORMAT_NAME = "pymc_bias_format"
# The checksum follows the netCDF data, where readers ignore it. It thus covers HDF5's own
# structures too, and is checked before HDF5 parses them.
_CHECKSUM_MARK = b"\npymc_bias sha256 "
_CHECKSUM_LENGTH = len(_CHECKSUM_MARK) + 64

File = str | os.PathLike[str]
Built = TypeVar("Built")


def write(content: Group, file: File) -> None:
    """Either the whole new file appears, or any old one stays as it was."""
    name, target = os.fspath(file), Path(file).resolve()
    if not target.parent.is_dir():
        problem = "No such folder. Create it, or give another file"
        raise FileNotFoundError(errno.ENOENT, problem, os.path.dirname(name) or name)
    if target.exists() and not target.is_file():
        raise InputError(f"{name!r} is a folder or a device. Give the name of a file.")
    # Renaming over a file asks only its folder's leave, and os.access lets root write anything.
    if target.exists() and not (
        target.stat().st_mode & stat.S_IWUSR and os.access(target, os.W_OK)
    ):
        problem = "The file is read-only. Make it writable, or give another file"
        raise PermissionError(errno.EACCES, problem, name)
    try:
        # h5py's callbacks can swallow a Ctrl-C. This way it is raised here, once the file is whole.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(_write, content, target).result()
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), name) from error


def read(file: File, build: Callable[[Group], Built]) -> Built:
    """`build` gets the groups of the present format, whichever the file has."""
    name = os.fspath(file)
    with open(name, "rb") as stream:
        try:
            version, content = _read(stream)
            if content is not None:
                return build(content)
        except MemoryError:
            raise
        except Exception as error:  # damage to format 1 can show as any error at all
            raise InputError(
                f"{name!r} is damaged, or was not written by pymc_bias. Give another file."
            ) from error
    raise InputError(
        f"{name!r} has format {version}, and this release reads up to {FORMAT}. Upgrade pymc_bias."
    )


def _write(content: Group, target: Path) -> None:
    import h5py

    from pymc_bias.storage.netcdf import write_group

    with TemporaryDirectory(dir=target.parent, prefix=".pymc_bias.") as folder:
        draft = Path(folder) / "draft.nc"
        # Through a Python file, a full disk is an ordinary OSError.
        with draft.open("wb+") as stream:
            with h5py.File(stream, "w", libver=("v108", "v108")) as root:
                write_group(root, Group({_FORMAT_NAME: FORMAT} | content))
            stream.write(_checksum(stream, stream.seek(0, os.SEEK_END)))
            stream.flush()
            os.fsync(stream.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


def _read(stream: BinaryIO) -> tuple[int, Group | None]:
    import h5py

    from pymc_bias.storage.format1.migration import migrate
    from pymc_bias.storage.netcdf import read_group

    length = stream.seek(-_CHECKSUM_LENGTH, os.SEEK_END)
    has_checksum = (ending := stream.read()).startswith(_CHECKSUM_MARK)
    if has_checksum and ending != _checksum(stream, length):
        raise ValueError("the checksum does not match")
    with h5py.File(stream) as root:
        version = int(root.attrs[_FORMAT_NAME].item())
        if version > FORMAT:
            return version, None
        if version > 1 and not has_checksum:
            raise ValueError("the checksum is missing")
        return version, migrate(root) if version == 1 else read_group(root)


def _checksum(stream: BinaryIO, length: int) -> bytes:
    digest, block = hashlib.sha256(), 1 << 20
    stream.seek(0)
    for start in range(0, length, block):
        digest.update(stream.read(min(block, length - start)))
    return _CHECKSUM_MARK + digest.hexdigest().encode()
