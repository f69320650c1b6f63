"""How caches, models and results store the fingerprints of a set of images."""

from dataclasses import fields

from twostage._runtime.arrays import Array
from twostage.data.records import Fingerprints
from twostage.formats.hdf5 import Reader


def fingerprint_arrays(fingerprints: Fingerprints, prefix: str = "") -> dict[str, Array]:
    """Return the columns under their names in the file."""
    return {prefix + name: values for name, values in vars(fingerprints).items() if values is not None}


def read_fingerprints(file: Reader, prefix: str = "") -> Fingerprints:
    """Return the fingerprints that `fingerprint_arrays` stored."""
    names = [
        column.name for column in fields(Fingerprints) if column.default is not None or prefix + column.name in file
    ]
    return Fingerprints(**{name: file.array(prefix + name) for name in names})
