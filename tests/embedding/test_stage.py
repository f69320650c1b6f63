import os
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

import twostage
from twostage import TwostageError
from twostage.backbones import engines
from twostage.embedding import stage as embedding


@pytest.fixture
def images(lesions):
    return Path(shutil.copytree(lesions[0], "pictures"))


@pytest.fixture
def decoded(monkeypatch):
    """The names of the files that get embedded."""
    names, real = [], engines.read_images
    monkeypatch.setattr(
        engines, "read_images", lambda paths, size: names.extend(Path(path).name for path in paths) or real(paths, size)
    )
    return names


def test_the_cache_is_readable_with_h5py_alone(embedded):
    with h5py.File(embedded.path) as file:
        assert (file["features"].shape, file["features"].dtype) == ((60, 2088), np.float32)
        assert file["classes"].asstr()[:].tolist() == ["even", "ragged", "veiled"]
        assert np.bincount(file["labels"]).tolist() == [36, 14, 10]
        assert (file["ids"].asstr()[0], len(set(file["groups"])), file.attrs["format_version"]) == (
            "synthetic_0000",
            30,
            1,
        )


def test_only_new_and_changed_files_are_embedded(images, lesions, embedded, decoded, monkeypatch):
    monkeypatch.setattr("twostage.embedding.images._SETTLED_NANOSECONDS", 0)
    twostage.embed(images)
    decoded.clear()
    relabelled = twostage.embed(images, labels=lesions[1])
    assert decoded == [] and twostage.info(relabelled)["classes"]["veiled"] == 10
    np.testing.assert_array_equal(relabelled.features, embedded.features)

    first, second, third = sorted(images.iterdir())[:3]
    first.rename(images / "synthetic_renamed.jpg")
    third.unlink()
    times = second.stat()
    Image.open(second).rotate(90).save(second)
    os.utime(second, ns=(times.st_atime_ns, times.st_mtime_ns))
    changed = twostage.embed(images, overwrite=True)
    assert decoded == [second.name] and len(changed.dataset) == 59
    np.testing.assert_array_equal(changed.features[-1], embedded.features[0])
    assert not np.allclose(changed.features[0], embedded.features[1])


def test_eight_views_are_the_flips_and_turns(images):
    first = sorted(images.iterdir())[0]
    Image.open(first).resize((224, 224)).save("a.png")
    Image.open("a.png").transpose(Image.Transpose.TRANSPOSE).save("b.png")
    cache = twostage.embed(["a.png", "b.png"], views=8)
    np.testing.assert_allclose(cache.features[0], cache.features[1], atol=1e-5)
    assert len(np.unique(cache.view_features[0], axis=0)) == 8
    with h5py.File(cache.path) as file:
        np.testing.assert_allclose(file["view_features"][:].mean(axis=1), file["features"][:])


def test_unreadable_files_are_listed_and_odd_names_survive(images):
    first, second, third = sorted(images.iterdir())[:3]
    first.write_bytes(first.read_bytes()[:900])
    second.write_bytes(b"")
    # Only Linux has names that are not Unicode.
    odd = os.fsdecode(b"caf\xe9") if sys.platform == "linux" else "café"
    third.rename(images / f"{odd}.jpg")
    card = twostage.info(twostage.embed(images))
    assert card["images"] == 58
    assert [Path(item["name"]).name for item in card["left_out"]] == [first.name, second.name]
    assert odd in twostage.embed(images).dataset.ids


def test_split_folders_are_kept_as_the_split(images, embedded):
    for row, path in enumerate(sorted(images.iterdir())):
        folder = Path(
            "set", ("Train", "Train", "val", "Test")[row % 4], embedded.dataset.classes[embedded.dataset.labels[row]]
        )
        folder.mkdir(parents=True, exist_ok=True)
        path.rename(folder / path.name)
    cache = twostage.embed("set")
    parts = twostage.balance_all(cache, techniques="none", epochs=1).predictions["none"]
    assert set(parts["test"].ids) == set(embedded.dataset.ids[3::4])
    names, labels = embedded.dataset.ids[2::4], embedded.dataset.labels[2::4]
    assert set(names[np.bincount(labels)[labels] > 3]) <= set(parts["validation"].ids) <= set(names)
    assert len(twostage.train(cache).trained_on.ids) == 45


def test_an_interrupted_run_keeps_its_work(images, embedded, decoded, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(embedding, "link", lambda *given: (_ for _ in ()).throw(KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            twostage.embed(images)
    assert not Path("cache/pictures.h5").exists()
    decoded.clear()
    np.testing.assert_array_equal(twostage.embed(images).features, embedded.features)
    assert decoded == []


def test_an_output_that_holds_something_else_is_kept(images, lesions):
    files = sorted(images.iterdir())
    path = twostage.embed(files[:3], output="one.h5").path
    before = path.read_bytes()
    for given, options, cause in ((files[3:6], {}, "none of these"), (files[:3], {"views": 8}, "1 view")):
        with pytest.raises(TwostageError, match=cause):
            twostage.embed(given, output=path, **options)
    with pytest.raises(TwostageError, match="also an input"):
        twostage.embed(images, labels=lesions[1], output=lesions[1], overwrite=True)
    with pytest.raises(TwostageError, match="not a twostage cache"):
        twostage.embed(images, output=files[0])
    assert path.read_bytes() == before
    assert len(twostage.embed(files[3:5], output=path, overwrite=True).dataset) == 2


def test_the_features_of_missing_images_are_kept_for_their_return(images, embedded, decoded):
    Path("pictures/part_2").mkdir()
    for path in sorted(images.glob("*.jpg"))[40:]:
        path.rename(images / "part_2" / path.name)
    before = twostage.embed(images).features
    Path("pictures/part_2").rename("unmounted")
    for _ in range(2):
        card = twostage.info(twostage.embed(images))
        assert (card["images"], card["absent"]) == (40, 20)
    Path("unmounted").rename("pictures/part_2")
    decoded.clear()
    np.testing.assert_array_equal(twostage.embed(images).features, before)
    assert decoded == [] and twostage.info("cache/pictures.h5")["absent"] == 0


@pytest.mark.parametrize("loss", ["only 1 of them", "labels and lesion ids", "its lesion ids", "train and test split"])
def test_a_rerun_that_would_lose_most_rows_labels_or_groups_is_refused(loss, images, lesions, decoded):
    rows = [line.split(",") for line in lesions[1].read_text().splitlines()]
    Path("bare.csv").write_text("".join(f"{name},{label}\n" for name, label, _ in rows))
    Path("parts.csv").write_text(
        "image,set\n" + "".join(f"{row[0]},{('train', 'test')[n % 2]}\n" for n, row in enumerate(rows[1:]))
    )
    whole = {"images": images, "labels": lesions[1], "metadata": "parts.csv", "output": "c.h5"}
    change = {
        "only 1 of them": {"images": next(images.iterdir())},
        "labels and lesion ids": {"labels": None},
        "its lesion ids": {"labels": "bare.csv"},
        "train and test split": {"metadata": None},
    }[loss]
    before = twostage.embed(**whole).path.read_bytes()
    with pytest.raises(TwostageError, match=f"{loss}.*--overwrite"):
        twostage.embed(**whole | change)
    assert Path("c.h5").read_bytes() == before
    decoded.clear()
    assert twostage.embed(**whole | change, overwrite=True).path.read_bytes() != before and decoded == []
