import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import twostage
from twostage import TwostageError
from twostage.report.heatmaps import enlarged

SIDE = 64
CORNERS = [(8, 80), (80, 152), (152, 8)]


def skin(random, corner=None):
    """Return blotchy skin, with a dark, speckled spot in the square at `corner`."""
    blotches = Image.fromarray(random.normal(0, 7, (random.integers(4, 20),) * 2).astype(np.float32)).resize((224, 224))
    shades = np.asarray(blotches) + random.normal(0, random.uniform(1, 4), (224, 224))
    pixels = np.array([215, 170, 150]) + random.normal(0, 4, 3) + shades[..., None]
    if corner is not None:
        distances = np.hypot(*(np.mgrid[:224, :224] - np.reshape(corner, (2, 1, 1)) - SIDE / 2))
        speckles = np.kron(random.normal(0, 25, (56, 56)), np.ones((4, 4)))[..., None]
        pixels = np.where(distances[..., None] < random.uniform(21, 25), np.array([80, 50, 40]) + speckles, pixels)
    return pixels.clip(0, 255).astype(np.uint8)


def saved(folder, images):
    Path(folder).mkdir(parents=True)
    for number, pixels in enumerate(images):
        Image.fromarray(pixels).save(Path(folder, f"{Path(folder).name}{number:02}.bmp"))
    return Path(folder)


def hottest(evidence):
    """Return the corner of the square around the map's peak."""
    peak = np.unravel_index(enlarged(evidence, 224).argmax(), (224, 224))
    return np.clip(np.array(peak) - SIDE // 2, 0, 224 - SIDE)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A function from a backbone to a model that tells spots from plain skin."""
    folder, random = tmp_path_factory.mktemp("spots"), np.random.default_rng(0)
    saved(folder / "images/plain", [skin(random) for _ in range(20)])
    saved(folder / "images/spot", [skin(random, random.integers(160, size=2)) for _ in range(20)])

    def train(backbone="mobilenetv2", views=1, technique="none"):
        name = f"{backbone}-{views}"
        cache = twostage.embed(folder / "images", backbone=backbone, views=views, output=folder / f"{name}.h5")
        # This recipe does not standardise. Drawings leave many features all but constant, and that would magnify them.
        settings = {"recipe": "paper", "epochs": 30, "lr": 0.003, "hidden": 16, "folds": 2}
        return twostage.train(cache, technique=technique, **settings, output=folder / f"{name}-{technique}.model")

    return train


@pytest.fixture
def spots():
    random = np.random.default_rng(1)
    return saved("new", [skin(random, corner) for corner in CORNERS])


@pytest.mark.parametrize(
    "made",
    [
        ("mobilenetv2", 1, "none"),
        ("mobilenetv2", 1, "bagging"),
        ("mobilenetv2", 8, "augment"),
        ("mobilenetv2-layers", 1, "none"),
        ("dinov2-small", 1, "none"),
    ],
    ids=str,
)
def test_covering_the_hottest_part_lowers_the_score_more_than_covering_a_random_one(made, trained, spots):
    model, random = trained(*made), np.random.default_rng(2)
    explained, versions = twostage.explain(model, spots), []
    assert set(explained.predicted) == {"spot"}
    for path, evidence, corner in zip(sorted(spots.iterdir()), explained.maps, CORNERS, strict=True):
        assert np.abs(hottest(evidence) - corner).max() <= SIDE / 2
        for top, left in (hottest(evidence), random.integers(160, size=2)):
            pixels = np.array(Image.open(path))
            # Inpainting from the square's border plays no part in making the map.
            square = np.zeros((224, 224), np.uint8)
            square[top : top + SIDE, left : left + SIDE] = 1
            pixels = cv2.inpaint(pixels, square, 3, cv2.INPAINT_TELEA)
            versions.append(pixels)
    scores = twostage.predict(model, saved("covered", versions)).probabilities[:, model.classes.index("spot")]
    assert scores[::2].mean() < scores[1::2].mean() - 0.1


def test_it_agrees_with_predict_and_runs_without_tensorflow(trained, spots, command):
    model = trained()
    Image.fromarray(np.indices((90, 120)).sum(axis=0) % 16 < 8).save("new/stripes.png")
    Path("new/broken.jpg").write_text("No image.")
    done = command(
        "explain", model, spots, "-o", "out", before="import sys; sys.modules.update(tensorflow=None, keras=None)"
    )
    assert "Left out 1" in done.stderr and "broken.jpg" in Path("out/explain.html").read_text()
    explained, predicted = twostage.explain(model, spots, output="out"), twostage.predict(model, spots)
    np.testing.assert_equal((explained.ids, explained.unfamiliar), (predicted.ids, predicted.unfamiliar))
    assert explained.predicted.tolist() == [model.classes[label] for label in predicted.decision.argmax(axis=1)]
    assert explained.unfamiliar[-1] and "unfamiliar 1" in done.stdout
    shown = np.array(Image.open(explained.pictures[0])).astype(int)
    np.testing.assert_equal(shown[:, :224], np.array(Image.open("new/new00.bmp")))
    red, _, blue = shown[40, 228 + 112]
    assert red > blue + 80


def test_other_work_is_kept_and_its_own_pictures_are_not_explained(trained, spots):
    model = trained()
    for _ in range(2):
        assert len(twostage.explain(model, spots, output="new/maps").ids) == 3
    with pytest.raises(TwostageError, match=r"another model.*--overwrite"):
        twostage.explain(trained(technique="focal"), spots, output="new/maps")
    (edited := Path("new/maps/new01-evidence.png")).write_text("Mine.")
    with pytest.raises(TwostageError, match=r"new01-evidence\.png is not as"):
        twostage.explain(model, spots, output="new/maps")
    twostage.explain(model, "new/new00.bmp", output="new/maps")
    assert edited.read_text() == "Mine." and len(list(edited.parent.glob("*.png"))) == 3


def test_images_of_one_name_keep_their_own_pictures(trained, spots):
    for folder, name in (("a", "x.bmp"), ("b", "x.bmp"), ("b", "X.png")):
        Path("same", folder).mkdir(parents=True, exist_ok=True)
        shutil.copy("new/new00.bmp", Path("same", folder, name))
    pictures = twostage.explain(trained(), "same", output="out").pictures
    assert len({path.name.casefold() for path in pictures if path.parent == Path("out") and path.is_file()}) == 3


def test_what_has_no_pixels_is_refused(trained, embedded, spots, blobs, cache_of):
    with pytest.raises(TwostageError, match="holds no pixels"):
        twostage.explain(trained(), embedded)
    with pytest.raises(TwostageError, match="no backbone"):
        twostage.explain(twostage.train(cache_of(*blobs((20, 20))), epochs=1), spots)
    assert not Path("reports").exists()
