"""Checking a trained model on new images."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from twostage._runtime.arguments import command
from twostage._runtime.files import StrPath
from twostage.api.common import Paths, as_list, name_of, open_model, output_folder
from twostage.formats import results as stored

if TYPE_CHECKING:
    from twostage.inference.explain import Explained


def _default_name(model: StrPath, sources: list[Path]) -> str:
    """Return MODEL-on-NAME, after the one input or after the folder of the first of several."""
    return f"{Path(model).stem}-on-{name_of(sources[0] if len(sources) == 1 else sources[0].resolve().parent)}"


@command()
def explain(model: StrPath, images: Paths, *, output: StrPath | None = None, overwrite: bool = False) -> Explained:
    """Draw where in each image the evidence for its predicted class lies.

    Parameters
    ----------
    model : path or Model
    images : path or paths
        Image files and folders.
    output : path, optional
        The folder for the pictures and their page. By default it is reports/MODEL-on-NAME-explain.
    overwrite : bool
        Replace another model's pictures, or files that twostage did not write.

    Returns
    -------
    Explained

    Examples
    --------
    >>> model = twostage.train("cache/demo.h5", technique="focal", output="models/focal.model")
    >>> twostage.explain(model, "cache/demo-images/images/synthetic_0001.jpg").pictures[0].name
    'synthetic_0001-evidence.png'
    """
    from twostage.inference import explain as inference

    loaded, sources = open_model(model), as_list(images)
    folder = output_folder(output or stored.FOLDER / f"{_default_name(model, sources)}-explain")
    return inference.explain(loaded, sources, folder, overwrite=overwrite)
