"""How caches, models and results store the fingerprints of a set of images."""

from dataclasses import fields

from twostage._runtime.arrays import Array
from twostage.data.records import Fingerprints
from twostage.formats.hdf5 import Reader


def fingerprint_arrays(fingerprints: Fingerprints, prefix: str = "") -> dict[str, Array]:
    """Return the columns under the names that they are stored by."""
    return {prefix + column.name: getattr(fingerprints, column.name) for column in fields(Fingerprints)}


def read_fingerprints(file: Reader, prefix: str = "") -> Fingerprints:
    """Return the fingerprints that `roster_arrays` stored."""
    return Fingerprints(**{column.name: file.array(prefix + column.name) for column in fields(Fingerprints)})
