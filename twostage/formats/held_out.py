"""Test sets, remembered beside a cache so that no later command trains on them.

A record is found by the images that the cache holds. So it still applies after the cache or the test set is renamed,
after the cache is embedded again, and after the sweep's report is replaced.
"""

import heapq
from pathlib import Path
from typing import NamedTuple

import numpy as np

from twostage._runtime.arrays import Strings, strings
from twostage._runtime.checkpoints import digest_of
from twostage._runtime.messages import log
from twostage.data.records import Fingerprints
from twostage.errors import TwostageError
from twostage.formats import hdf5
from twostage.formats.cache import Cache
from twostage.formats.fingerprints import fingerprint_arrays, read_fingerprints

_KIND = "record of held-out images"
_SAMPLE = 64


class HeldOut(NamedTuple):
    """Images that must not be trained on."""

    source: str
    """Where they came from, in words."""
    fingerprints: Fingerprints

    @property
    def digest(self) -> str:
        found = self.fingerprints
        return digest_of(found.ids, found.hashes, found.patients, found.lesions, found.links)


def by_hashes(hashes: Strings) -> Fingerprints:
    """Return fingerprints that recognise these very rows of a cache, and nothing else."""
    blank, no_pixels = np.full(len(hashes), "", object), np.empty((len(hashes), 0, 0, 0), np.uint8)
    return Fingerprints(ids=blank, hashes=hashes, thumbnails=no_pixels, patients=blank, lesions=blank, links=blank)


def _folder(cache: Cache) -> Path:
    return cache.path.resolve().with_name(".held-out")


def remember(cache: Cache, held_out: HeldOut) -> None:
    """Record beside the cache that these images are a test set for it."""
    sample = strings(heapq.nsmallest(_SAMPLE, cache.fingerprints.hashes))
    path = _folder(cache) / f"{digest_of(sample, held_out.digest)}.h5"
    if path.exists():
        return
    arrays = {"cache_sample": sample, **fingerprint_arrays(held_out.fingerprints)}
    try:
        hdf5.write(path, _KIND, arrays, {"source": held_out.source})
    except TwostageError:
        log.warning(f"Cannot write beside {cache.path}, so `train` knows this test set only through the report.")


def remembered(cache: Cache) -> list[HeldOut]:
    """Return the test sets of any cache in the same folder, most of whose images are in this one."""
    found, paths = [], sorted(_folder(cache).glob("[!.]*.h5"))
    hashes = set(cache.fingerprints.hashes) if paths else set()
    for path in paths:
        with hdf5.reading(path, _KIND) as file:
            sample = set(file.array("cache_sample"))
            if 2 * len(sample & hashes) > len(sample):
                found.append(HeldOut(file.attribute("source"), read_fingerprints(file)))
    return found
