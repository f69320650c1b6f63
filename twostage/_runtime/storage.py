"""Where to keep what can be made again, also when neither the installation nor the home folder can be written."""

import atexit
import os
import shutil
import stat
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from twostage._runtime.messages import log
from twostage.errors import TwostageError

VARIABLE = "TWOSTAGE_CACHE_DIR"


def is_writable(folder: Path) -> bool:
    """Make the folder if need be, and return whether it takes a file.

    `os.access` ignores Windows's permissions, and `tempfile` goes on trying there where it may not write.
    """
    probe = folder / f".probe{os.urandom(6).hex()}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        probe.touch(exist_ok=False)
        probe.unlink()
    except OSError:
        return False
    return True


def _is_private(folder: Path) -> bool:
    """Return whether only this user can write there. On Windows, each user has a temporary folder of their own."""
    status = folder.lstat()
    is_own = sys.platform == "win32" or (status.st_uid == os.getuid() and not status.st_mode & 0o077)
    return is_own and stat.S_ISDIR(status.st_mode)


@cache
def _in_temporary_folder() -> Path:
    """Return a folder that later runs find again. Code is loaded from it, so one that others made is not used."""
    name = "twostage"
    if sys.platform != "win32":
        name += f"-{os.getuid()}"
    folder = Path(tempfile.gettempdir(), name)
    with suppress(OSError):
        folder.mkdir(0o700, exist_ok=True)
        if _is_private(folder) and is_writable(folder):
            return folder
    folder = Path(tempfile.mkdtemp(prefix="twostage-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _usual_cache() -> Path | None:
    from platformdirs import user_cache_path

    if chosen := os.environ.get(VARIABLE):
        return Path(chosen)
    with suppress(RuntimeError):  # A container's user may have no home at all.
        if (folder := user_cache_path("twostage")).is_absolute():
            return folder
    return None


def writable_cache() -> Path:
    """Return the user's cache folder or, if that cannot be written, one among the temporary files."""
    if (usual := _usual_cache()) and is_writable(usual):
        return usual
    try:
        return _in_temporary_folder()
    except OSError as error:
        raise TwostageError(
            f"neither the user's cache folder nor a temporary one can be written. Set {VARIABLE} to one that can."
        ) from error


def cached_file(name: str) -> Path:
    """Return where a file of the cache lies, even in a read-only folder, or else where to make it."""
    if (usual := _usual_cache()) and os.path.isfile(usual / name):  # noqa: PTH113 (Path raises in a closed folder)
        return usual / name
    path = writable_cache() / name
    if path.parent != usual and not path.exists():
        log.info(f"The cache folder cannot be written, so {path.parent} is used. {VARIABLE} names a lasting one.")
    return path
