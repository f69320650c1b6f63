from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from twostage._runtime.arrays import strings
from twostage.data.duplicates import search, thumbnails
from twostage.data.groups import link, overlap
from twostage.data.images import read_image
from twostage.data.records import EarlierSearch, Fingerprints


def fingerprints(count, **given):
    fields = dict.fromkeys(("ids", "hashes", "patients", "lesions", "links"), [""] * count) | given
    small = fields.pop("thumbnails", np.empty((count, 0, 32, 32), np.uint8))
    return Fingerprints(thumbnails=small, **{name: strings(values) for name, values in fields.items()})


def fingerprints_of_files(paths):
    pictures = [read_image(str(path), 224) for path in paths]
    signatures = np.stack([picture.signature for picture in pictures])
    rows = fingerprints(len(paths), thumbnails=np.stack([picture.thumbnail for picture in pictures]))
    return replace(rows, signatures=signatures)


@pytest.fixture
def drawn(tmp_path):
    def save(images):
        for position, image in enumerate(images := list(images)):
            image.save(tmp_path / f"{position}.jpg", quality=70)
        return fingerprints_of_files([tmp_path / f"{position}.jpg" for position in range(len(images))])

    return save


def test_groups_follow_any_chain_and_are_numbered_by_first_appearance():
    pictures, groups, _ = link(
        fingerprints(
            7,
            hashes=["z", "a", "b", "c", "d", "a", "e"],
            patients=["", "", "P 1", " p  1", "", "", "x"],
            lesions=["x", "", "", "7", "7.0", "", ""],
            links=["", "", "", "", "g", "G", ""],
        )
    )
    assert pictures.tolist() == [0, 1, 2, 3, 4, 1, 5]
    assert groups.tolist() == [0, 1, 1, 1, 1, 1, 2]


@pytest.mark.parametrize("placeholder", ["", " ", "NaN", "unknown", "N/A", "-1"])
def test_placeholders_link_nothing(placeholder):
    rows = fingerprints(2, patients=[placeholder] * 2, lesions=[placeholder] * 2, links=[placeholder] * 2)
    assert link(rows)[1].tolist() == [0, 1]
    assert overlap(rows, rows).tolist() == ["", ""]


def test_resized_cropped_and_brightened_copies_are_one_picture(drawn, lesion):
    image = lesion(0)
    changed = [
        image.resize((120, 90)),
        image.resize((150, 150)),
        image.crop((40, 0, 280, 240)),
        image.convert("L"),
        ImageEnhance.Brightness(image).enhance(1.1),
    ]
    assert link(drawn([image, lesion(1), *changed]))[0].tolist() == [0, 1, 0, 0, 0, 0, 0]


def test_a_black_frame_does_not_make_two_lesions_one_picture(drawn, lesion):
    y, x = np.mgrid[:240, :320]
    inside = (np.hypot(x - 160, y - 120) < 110)[..., None]
    rows = drawn([Image.fromarray(np.asarray(lesion(seed)) * inside) for seed in (0, 1, 2, 0)])
    assert np.corrcoef(rows.thumbnails[:2, 0].reshape(2, -1))[0, 1] > 0.99
    assert link(rows)[0].tolist() == [0, 1, 2, 0]


@pytest.mark.parametrize("count", [0, 1, 300])
def test_flat_thumbnails_match_nothing(count):
    rows = fingerprints(count, thumbnails=np.full((count, 2, 32, 32), 99, np.uint8))
    assert link(rows)[0].tolist() == list(range(count))


@pytest.mark.parametrize("seed", range(20))
def test_adding_and_removing_images_links_as_a_fresh_search_does(seed):
    random = np.random.default_rng(seed)
    # Random walks: an image is a copy of its nearest steps alone, so taking some away breaks the chain.
    walks = random.normal(128, 10, (6, 1, 32, 32)) + random.normal(0, 2, (6, 10, 32, 32)).cumsum(axis=1)
    everything = fingerprints(60, hashes=map(str, range(60)), thumbnails=walks.astype(np.uint8).reshape(60, 1, 32, 32))
    before, after = (everything.take(random.integers(60, size=random.integers(40, 200))) for _ in range(2))
    expected = link(after)
    assert expected[0].max() + 1 < len(set(after.hashes))
    np.testing.assert_array_equal(link(after, EarlierSearch(before.hashes, link(before))), expected)


def test_images_that_were_searched_are_not_searched_again(drawn, lesion, monkeypatch):
    rows = replace(drawn([lesion(0), lesion(1), lesion(0).resize((160, 120))]), hashes=strings("abc"))
    earlier = EarlierSearch(rows.hashes, link(rows))
    monkeypatch.delattr(thumbnails, "_Tree")
    monkeypatch.delattr(search, "KeypointIndex")
    assert link(rows.take(np.array([2, 0, 1])), earlier)[0].tolist() == [0, 0, 1]


def test_overlap_names_the_strongest_thing_shared():
    ours = fingerprints(
        6,
        hashes=["h", "1", "2", "3", "4", "5"],
        ids=["isic_1", "ISIC_1_downsampled.JPG", "a", "b", "c", "d"],
        lesions=["l", "l", "L", "", "", "p"],
        patients=["p", "p", "p", "P ", "", "l"],
        links=["g", "g", "g", "g", "g", ""],
    )
    theirs = fingerprints(1, hashes=["h"], ids=["ISIC_1"], lesions=["l"], patients=["p"], links=["g"])
    assert overlap(ours, theirs).tolist() == ["picture", "id", "lesion", "patient", "group", ""]


def test_names_that_any_set_may_have_are_shared_only_if_pixels_bear_them_out(drawn, lesion):
    ids = strings(["1", "mel/IMG_0412", "ISIC_0000001"])
    ours, others, one_same = (
        replace(drawn(map(lesion, seeds)), ids=ids) for seeds in ((0, 1, 2), (3, 4, 5), (0, 4, 5))
    )
    assert overlap(ours, others).tolist() == ["", "", "id"]
    assert overlap(ours, one_same).tolist() == ["picture", "id", "id"]
    assert overlap(ours, fingerprints(3, ids=ids)).tolist() == ["id"] * 3


def test_overlap_sees_copies_only_where_both_sides_have_thumbnails(drawn, lesion):
    ours = drawn([lesion(0), lesion(1), lesion(1)])
    assert overlap(ours, drawn([lesion(0).resize((160, 120))])).tolist() == ["picture", "", ""]
    assert overlap(ours, fingerprints(2)).tolist() == ["", "", ""]
    assert overlap(fingerprints(2), ours).tolist() == ["", ""]


def test_the_repeats_of_isic_2016_are_found_and_nothing_else(real):
    paths = sorted((real / "isic2016").glob("*/*.jpg"), key=lambda path: path.name)
    pictures = link(fingerprints_of_files(paths))[0]
    repeats = [np.flatnonzero(pictures == picture) for picture in np.flatnonzero(np.bincount(pictures) > 1)]
    numbers = [[int(paths[row].stem[5:]) for row in rows] for rows in repeats]
    # 11295 is 519 made brighter.
    assert numbers == [[279, 280], [519, 11295], [1184, 1484], [1385, 1685], [1442, 1742]]


def test_cropped_copies_with_the_hair_removed_are_found(real):
    cropped = {path.name: path for path in (real / "ham224/images").iterdir()}
    whole = sorted(path for path in (real / "ham_lesions").glob("*/*.jpg") if path.name in cropped)
    shares = overlap(fingerprints_of_files(whole), fingerprints_of_files([cropped[path.name] for path in whole]))
    assert len(shares) == 1482
    assert (shares == "picture").sum() >= 1480
