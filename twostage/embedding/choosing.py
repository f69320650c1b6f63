"""Which features `embed` makes: those asked for, or else those that its cache holds, or else the default."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from twostage._runtime.files import StrPath
from twostage._runtime.workers import workers
from twostage.backbones.engines import fastest_precision
from twostage.backbones.naming import embedder_named
from twostage.backbones.presets import DEFAULT_BACKBONE
from twostage.data.views import VIEW_COUNTS
from twostage.errors import ArgumentError, TwostageError
from twostage.formats.embedder import FLOAT32, IMPORTED, Embedder, read_embedder

PRECISIONS = ("auto", FLOAT32)


def _stored(cache: Path) -> Embedder | None:
    with suppress(TwostageError):  # The guard against overwriting reports what is wrong with the file.
        if (stored := read_embedder(cache)).backbone != IMPORTED:
            return stored
    return None


def embedder_for(
    cache: Path, backbone: StrPath | None, views: int | None, precision: str, engine: str, scheduler: str | None
) -> Embedder:
    """Return the embedder to write a cache with. Any option that is left open follows the cache, if there is one."""
    if views not in (None, *VIEW_COUNTS):
        raise ArgumentError(f"--views must be 1, 2, 4 or 8, not {views}.")
    if precision not in PRECISIONS:
        raise ArgumentError(f'--precision cannot be "{precision}". Choose {" or ".join(PRECISIONS)}.')
    stored = _stored(cache)
    embedder = stored if stored and backbone is None else embedder_named(backbone or DEFAULT_BACKBONE)
    if stored and stored.matches(kept := replace(embedder, views=views or stored.views)):
        return replace(kept, precision=stored.precision if precision == "auto" else FLOAT32)
    if precision == "auto":
        with workers(1, scheduler) as pool:  # On a cluster, it is the workers' hardware that counts.
            (precision,) = pool.run(fastest_precision, [(embedder.precision, engine)])
    return replace(embedder, views=views or embedder.views, precision=precision)
