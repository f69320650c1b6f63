"""A whole run on synthetic images."""

from __future__ import annotations

from pathlib import Path

from twostage._runtime.arguments import command
from twostage._runtime.files import StrPath
from twostage.api.caches import embed
from twostage.api.sweeps import balance_all
from twostage.formats import cache as caches
from twostage.formats import results as stored
from twostage.formats.results import Results


@command()
def demo(*, output: StrPath | None = None) -> Results:
    """Draw a synthetic, imbalanced set of lesion-like images, embed them and compare every technique.

    Parameters
    ----------
    output : path, optional
        The folder under which cache/demo.h5 and reports/demo are written. By default, the working directory.

    Returns
    -------
    Results

    Examples
    --------
    >>> results = twostage.demo()
    >>> results.best in results.data["beats"]["none"]
    True
    """
    from twostage.data.synthetic import draw_lesions

    root = Path(output or ".")
    images, labels = draw_lesions(root / caches.FOLDER / "demo-images", seed=0)
    cache = embed(images, labels=labels, output=root / caches.FOLDER / "demo.h5")
    return balance_all(cache, output=root / stored.FOLDER / "demo")
