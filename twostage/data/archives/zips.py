"""A zip file, read as a folder."""

import zipfile

from twostage._runtime.arrays import Strings
from twostage.data.archives.archive import TooLarge


class Zip:
    def __init__(self, path: str) -> None:
        self._file = zipfile.ZipFile(path)
        self._entries = [entry for entry in self._file.infolist() if not entry.filename.endswith(("/", "\\"))]
        self.members = {_tidy(entry.filename): place for place, entry in enumerate(self._entries)}
        self.tables: list[dict[str, Strings]] = []

    def read(self, member: str, limit: int) -> bytes:
        entry = self._entries[self.members[member]]
        TooLarge.check(entry.file_size, limit)
        if entry.flag_bits & 1:
            raise OSError("the zip file has a password")
        with self._file.open(entry) as file:
            return file.read(entry.file_size + 1)


def _tidy(name: str) -> str:
    """Return a name as it would be after unpacking. Some Windows programs write backslashes."""
    return "/".join(part for part in name.replace("\\", "/").split("/") if part not in ("", ".", ".."))
