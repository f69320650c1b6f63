"""A model's call for each image, with a picture of where the evidence for it lies."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from twostage._runtime.arrays import Floats, Mask, Strings, strings
from twostage._runtime.machine import cores
from twostage._runtime.messages import progress
from twostage._runtime.threads import one_thread
from twostage._runtime.workers import Pool
from twostage.backbones.engines import Engine, at_fastest_precision
from twostage.backbones.presets import backbone_of
from twostage.data.archives import reading_order
from twostage.data.folders import find_images
from twostage.data.images import UnreadableImage, read_image
from twostage.data.records import LeftOut, announce
from twostage.data.views import views
from twostage.embedding.images import UNREADABLE
from twostage.errors import ArgumentError, TwostageError, blaming
from twostage.formats.cache import names_a_cache
from twostage.formats.model import Model
from twostage.inference.evidence import evidence_map
from twostage.inference.identity import model_digest
from twostage.report.explanation_folder import Card, is_picture_of_evidence, picture_names, writing_explanation
from twostage.report.heatmaps import heatmap_png


@dataclass(frozen=True, eq=False, repr=False)
class Explained:
    """The evidence in each image, as `explain` returns it.

    Attributes
    ----------
    ids, predicted : ndarray of str
        Each image's id, and the class that the decision rule gives it.
    unfamiliar : ndarray of bool
        Which images are unlike those that the model was trained on. Their calls and maps mean little.
    maps : ndarray of shape (images, 7, 7)
        How far the probability of the predicted class falls when each cell of the whole, upright image is covered.
    pictures : list of Path
        Each image beside its map.
    page : Path
        All the pictures, with the calls.

    Examples
    --------
    >>> model = twostage.train("cache/demo.h5", technique="focal", output="models/focal.model")
    >>> twostage.explain(model, "cache/demo-images/images/synthetic_0000.jpg", output="reports/one").maps.shape
    (1, 7, 7)
    """

    ids: Strings
    predicted: Strings
    unfamiliar: Mask
    maps: Floats
    pictures: list[Path]
    page: Path

    def __repr__(self) -> str:
        return f"Explained({len(self.ids):,} images; see {self.page})"


class _Evidence(NamedTuple):
    label: int
    probability: float
    unfamiliar: bool
    map: Floats
    png: bytes


def _files(sources: list[Path]) -> tuple[list[str], list[str], list[LeftOut]]:
    """Return the ids and paths of the images, without the pictures of an earlier run that lie among them."""
    if stored := next((source for source in sources if names_a_cache(source)), None):
        raise ArgumentError(f"{stored} holds no pixels. Name image files or folders.", "images")
    with blaming("images"):
        found = find_images(sources)
    kept = [row for row, path in enumerate(found.paths) if not is_picture_of_evidence(Path(path))]
    if not kept:
        raise ArgumentError("those are pictures that `explain` drew. Name the images themselves.", "images")
    return [found.ids[row] for row in kept], [found.paths[row] for row in kept], found.left_out


def _evidence(model: Model, paths: list[str]) -> Iterator[tuple[int, _Evidence | str]]:
    """Yield each file's position and its evidence, or the reason why it cannot be read, in any order."""
    engine = Engine(at_fastest_precision(model.embedder, "auto", len(paths)), "auto", len(paths), cores())
    engine.start()

    def of_file(row: int) -> tuple[int, _Evidence | str]:
        try:
            pixels = read_image(paths[row], engine.backbone.preprocessing.size).pixels
        except UnreadableImage as cause:
            return row, str(cause)
        embed = partial(engine.embed, source=paths[row])
        features = embed(views(pixels, model.embedder.views))
        outputs = model.outputs(features[None])
        label = int(outputs.decision[0].argmax())
        found = evidence_map(model, embed, pixels, features, label)
        probability, unfamiliar = float(outputs.probabilities[0, label]), bool(model.unfamiliar(features[None])[0])
        return row, _Evidence(label, probability, unfamiliar, found, heatmap_png(pixels, found))

    with one_thread(), progress("Explaining", len(paths), "image") as bar:
        for outcome in Pool(min(cores(), len(paths))).run(of_file, [(row,) for row in reading_order(paths)]):
            yield outcome
            bar.update()


def explain(model: Model, sources: list[Path], folder: Path, *, overwrite: bool) -> Explained:
    """Write a picture for each image, and a page of them all."""
    backbone_of(model.embedder, model.path)
    ids, paths, left_out = _files(sources)
    names, cards, maps, causes = picture_names(ids), {}, {}, {}
    with writing_explanation(folder, Path(model), model_digest(model), names, paths, overwrite=overwrite) as drafts:
        for row, found in _evidence(model, paths):
            if isinstance(found, str):
                causes[row] = found
                continue
            drafts.add(names[row], found.png)
            cards[row] = Card(ids[row], names[row], model.classes[found.label], found.probability, found.unfamiliar)
            maps[row] = found.map
        if not cards:
            raise TwostageError(f"none of the {len(paths):,} images can be read. {paths[0]}: {causes[0]}.")
        left_out += [LeftOut(paths[row], UNREADABLE, causes[row]) for row in sorted(causes)]
        announce(left_out)
        in_order = [cards[row] for row in sorted(cards)]
        page = drafts.add_page(in_order, left_out)
    return Explained(
        strings(card.name for card in in_order),
        strings(card.predicted for card in in_order),
        np.array([card.unfamiliar for card in in_order]),
        np.stack([maps[row] for row in sorted(maps)]),
        [folder / card.file for card in in_order],
        page,
    )
