"""Copies and repeat photographs, found from drawn images with no ids and no telling names."""

import shutil
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps
from scipy import ndimage

import twostage
from twostage._runtime.arrays import strings
from twostage.data.duplicates import search
from twostage.data.duplicates.keypoints import MIRROR, appearances_of, unit
from twostage.data.groups import link, matches
from twostage.data.images import read_image
from twostage.data.records import EarlierSearch, Fingerprints
from twostage.data.synthetic import _lesion


def lesion(seed):
    return Image.fromarray(_lesion(np.random.default_rng(seed), 0.5, 0.3)).resize((224, 224), Image.BICUBIC)


def speckled(image):
    pixels = np.array(image)
    pixels[np.random.default_rng(0).random((224, 224)) < 0.03] = 255
    return Image.fromarray(pixels)


def turned(image):
    return ImageOps.mirror(image).rotate(50, Image.BILINEAR)


CHANGES = {
    "flipped": ImageOps.flip,
    "a quarter turn": lambda image: image.rotate(90),
    "black corners": lambda image: image.rotate(37, Image.BILINEAR),
    "white corners": lambda image: image.rotate(200, Image.BILINEAR, expand=True, fillcolor="white"),
    "shifted": lambda image: image.rotate(0, translate=(30, -25)),
    "cropped": lambda image: image.crop((10, 35, 180, 215)),
    "zoomed out": lambda image: ImageOps.expand(image, 40),
    "stretched": lambda image: turned(image.resize((270, 210))),
    "recoloured": lambda image: turned(ImageEnhance.Color(image.point(lambda v: 255 * (v / 255) ** 1.5)).enhance(0.3)),
    "blurred": lambda image: turned(image.filter(ImageFilter.GaussianBlur(2))),
    "speckled": lambda image: speckled(turned(image)),
    "tiny": lambda image: ImageOps.mirror(image).resize((64, 64)),
}


def photographed_again(image):
    """The same skin, pressed a little out of shape and unevenly lit."""
    random, (y, x) = np.random.default_rng(1), np.mgrid[:224, :224]
    dy, dx, light = (ndimage.gaussian_filter(random.normal(size=(224, 224)), sigma) for sigma in (25, 25, 8))
    places = y + 1.2 * dy / dy.std(), x + 1.2 * dx / dx.std()
    planes = [ndimage.map_coordinates(np.asarray(plane), places, order=1, mode="reflect") for plane in image.split()]
    lit = np.stack(planes, 2) * (1 + 0.015 * light / light.std())[..., None]
    return Image.fromarray(lit.clip(0, 255).astype(np.uint8)).rotate(20, Image.BILINEAR)


def overlaid(image, frame, ink, opacity):
    marks, window = Image.new("L", (224, 224)), Image.new("L", (224, 224), 0 if frame else 255)
    draw = ImageDraw.Draw(marks)
    draw.text((45, 25), "Dermatology", fill=opacity, font_size=24)
    for tick in range(19):
        draw.line((40 + 8 * tick, 190, 40 + 8 * tick, 172), fill=opacity, width=2)
    for x, y in np.random.default_rng(0).uniform(30, 194, (15, 2)):
        draw.ellipse((x, y, x + 4, y + 4), fill=opacity)
    ImageDraw.Draw(window).ellipse((0, 0, 224, 224), fill=255)
    marked = Image.composite(Image.new("RGB", image.size, ink), image, marks)
    return Image.composite(marked, Image.new("RGB", image.size, frame), window)


def saved(folder, images):
    Path(folder).mkdir(parents=True, exist_ok=True)
    first = len(list(Path(folder).iterdir()))
    paths = [Path(folder, f"{folder.replace('/', '-')}{number:03}.jpg") for number in range(first, first + len(images))]
    for image, path in zip(images, paths, strict=True):
        image.save(path, quality=85)
    return paths


def fingerprints(images):
    paths = saved("images", images)
    pictures, blank = [read_image(str(path), 224) for path in paths], strings([""] * len(images))
    return Fingerprints(
        ids=strings(path.stem for path in paths),
        hashes=strings(picture.hash for picture in pictures),
        thumbnails=np.stack([picture.thumbnail for picture in pictures]),
        signatures=np.stack([picture.signature for picture in pictures]),
        **dict.fromkeys(("patients", "lesions", "links"), blank),
    )


@pytest.fixture(scope="module")
def originals():
    return [lesion(seed) for seed in range(40)]


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_copy_joins_its_original_and_nothing_else(originals, change):
    links = link(fingerprints([*originals, *map(CHANGES[change], originals[:10])]))
    assert links.groups.tolist() == [*range(40), *range(10)]
    assert (links.pictures[40:] == np.arange(10)).sum() >= (5 if change == "white corners" else 8)


def test_a_second_photograph_shares_a_group_and_is_no_copy(originals):
    links = link(fingerprints([*originals, *map(photographed_again, originals[:10])]))
    assert links.groups.tolist() == links.lookalikes.tolist() == [*range(40), *range(10)]
    assert links.pictures.tolist() == list(range(50))


@pytest.mark.parametrize(
    "look", [("black", "black", 255), ("white", "black", 255), ("grey", "white", 110), (None, "black", 50)]
)
@pytest.mark.parametrize("contrast", [1, 0.25])
def test_frames_rulers_dust_and_text_join_nothing_and_hide_no_copy(originals, look, contrast):
    images = [overlaid(ImageEnhance.Contrast(image).enhance(contrast), *look) for image in originals]
    ours = fingerprints([*images, images[0].resize((180, 180))])
    assert link(ours).groups.tolist() == [*range(40), 0]
    assert matches(ours.take(np.arange(20, 41)), ours.take(np.arange(20)))[0].tolist() == [-1] * 20 + [0]


def test_many_copies_of_one_copy_do_not_hide_the_original(originals):
    families = [
        [image.transpose(way) for way in range(7)] for image in (originals[0], CHANGES["cropped"](originals[0]))
    ]
    assert link(fingerprints([*families[0], *families[1], *originals[1:]])).groups.tolist() == [0] * 14 + [
        *range(1, 40)
    ]


def test_images_without_keypoints_are_left_alone():
    blanks = [
        Image.new("RGB", size, shade) for size, shade in [((224, 224), "black"), ((1, 1), "white"), ((900, 3), "red")]
    ]
    rows = fingerprints(blanks)
    assert link(rows).groups.tolist() == [0, 1, 2]
    assert matches(rows, fingerprints([lesion(0)]))[0].tolist() == [-1] * 3
    assert matches(fingerprints([lesion(0)]), rows)[0].tolist() == [-1]


def test_an_image_is_described_alike_in_any_batch(originals):
    spot = np.full((224, 224), 200, np.uint8)
    spot[100:112, 100:112] = 185
    greys = [np.asarray(image.convert("L")) for image in (originals[0], turned(originals[1]))] + [spot, spot * 0]
    aspects = [1.5, 1, 1, 0.1]
    together = appearances_of(greys, aspects)
    alone = [appearances_of([grey], [aspect]) for grey, aspect in zip(greys, aspects, strict=True)]
    assert together.tobytes() == np.concatenate(alone).tobytes()
    counts = together["descriptors"].any(axis=2).sum(axis=1)
    assert counts[0] == 48 and 0 < counts[2] < 48 and counts[3] == 0


def test_a_mirror_image_changes_only_the_signs_of_descriptors():
    grey = np.asarray(lesion(0).convert("L"))
    plain, mirrored = unit(appearances_of([grey, grey[:, ::-1].copy()], [1, 1])["descriptors"])
    assert np.median((plain @ (mirrored * MIRROR).T).max(axis=1)) > 0.99 > np.median((plain @ mirrored.T).max(axis=1))


@pytest.mark.parametrize("count", [3, 40])
def test_another_set_is_matched_whichever_is_larger(originals, count):
    ours = fingerprints(originals[:count])
    theirs = fingerprints([*map(lesion, range(100, 108)), turned(originals[2]), photographed_again(originals[0])])
    found, is_copy = matches(ours, theirs)
    assert found.tolist() == [9, -1, 8] + [-1] * (count - 3)
    assert np.flatnonzero(is_copy).tolist() == [2]


def test_only_new_images_vote_and_the_groups_are_those_of_a_fresh_search(originals, monkeypatch):
    rows = fingerprints([*originals, photographed_again(originals[1]), turned(originals[1]), lesion(99)])
    before = rows.take(np.arange(41))
    earlier, expected = EarlierSearch(before.hashes, link(before)), link(rows)
    sizes, index = [], search.KeypointIndex
    monkeypatch.setattr(search, "KeypointIndex", lambda *given: sizes.append(given[1]) or index(*given))
    np.testing.assert_array_equal(link(rows, earlier), expected)
    assert sizes == [2] and expected.groups[-3:].tolist() == [1, 1, 40]


@pytest.mark.parametrize(("cores", "pairs_at_once"), [(1, 64), (5, 64), (5, 1), (3, 7)])
def test_the_groups_depend_neither_on_the_cores_nor_on_a_pair_s_batch(originals, monkeypatch, cores, pairs_at_once):
    monkeypatch.setattr(search, "cores", lambda: cores)
    monkeypatch.setattr(search, "_PAIRS_AT_ONCE", pairs_at_once)
    changes = [turned, photographed_again, CHANGES["cropped"], lambda image: image.resize((180, 180))] * 3
    links = link(
        fingerprints([*originals, *(change(image) for change, image in zip(changes, originals, strict=False))])
    )
    assert links.groups.tolist() == [*range(40), *range(12)]
    assert np.flatnonzero(links.pictures[40:] >= 40).tolist() == [1, 5, 9]


def test_a_name_makes_a_look_alike_a_copy(originals):
    rows = fingerprints([originals[0], photographed_again(originals[0]), originals[1]])
    names = strings(f"ISIC_0012345_jpg.rf.{number:032x}" for number in range(3))
    links = link(replace(rows, ids=names))
    assert links.pictures.tolist() == [0, 0, 1] and links.groups.tolist() == [0, 0, 0]


@pytest.fixture
def cache(originals):
    """Class b holds a copy of a's first picture, and another photograph of a's second."""
    saved("set/a", [*originals[:12], turned(originals[2])])
    saved("set/b", [*originals[12:24], turned(originals[0]), photographed_again(originals[1])])
    return twostage.embed("set", output="set.h5")


def test_only_true_copies_under_two_labels_are_left_out(cache):
    results = twostage.balance_all(cache, techniques="none", folds=2)
    assert [item["name"] for item in results.data["left_out"]] == ["set-a000", "set-b012"]
    assert results.data["protocol"]["grouping"].startswith("25 images in 23 groups")


def test_a_test_set_and_a_model_know_changed_copies(cache, originals):
    saved("other/a", [turned(originals[5]), lesion(200)])
    saved("other/b", [photographed_again(originals[15]), lesion(201)])
    test = twostage.embed("other", output="elsewhere/other.h5")
    assert twostage.predict(twostage.train(cache, technique="none"), "other").seen == 2
    results = twostage.balance_all(cache, test=test, techniques="none", folds=2)
    shared = {item["name"]: item["reason"] for item in results.data["left_out"] if "test set" in item["reason"]}
    assert shared == {
        "set-a005": "shares its picture with the test set",
        "set-b003": "shares its lesion with the test set",
    }


def test_an_old_cache_says_what_it_lacks_and_gains_the_groups_without_embedding(cache, capsys):
    shutil.copy(cache.path, "old.h5")
    with h5py.File("old.h5", "r+") as file:
        for name in "signatures", "lookalikes", "pictures", "groups":
            del file[name]
        file["pictures"] = file["groups"] = np.arange(27)
    grouping = twostage.balance_all("old.h5", techniques="none", folds=2).data["protocol"]["grouping"]
    assert "were not searched for" in grouping and "Run `embed` again" in capsys.readouterr().err
    renewed = twostage.embed("set", output="old.h5")
    assert "Embedded 0 images" in capsys.readouterr().err
    np.testing.assert_array_equal(renewed.links, cache.links)
