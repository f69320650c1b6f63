import io
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import psutil
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet

import twostage
from twostage.data import images
from twostage.data.archives import archive
from twostage.data.dataset import load_dataset
from twostage.errors import TwostageError

PIXELS = np.random.default_rng(0).integers(256, size=(6, 16, 16, 3), dtype=np.uint8)
PIXELS[:, 0] = 0  # A BMP file then ends in zero bytes.
LABELS = list("abbaab")


def encoded(kind="PNG", pixels=PIXELS):
    def one(image):
        Image.fromarray(image).save(file := io.BytesIO(), kind)
        return file.getvalue()

    return list(map(one, pixels))


def in_zip(name, pixels=PIXELS, labels=LABELS):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as file:
        for n, content in enumerate(encoded(pixels=pixels)):
            file.writestr(f"set\\{labels[n]}\\{n}.png", content)
            file.writestr(f"__MACOSX/set/._{n}.png", b"x")


def in_hdf5(**arrays):
    def write(name):
        with h5py.File(name, "w") as file:
            for key, values in arrays.items():
                if isinstance(values, list) and isinstance(values[0], np.ndarray):
                    file.create_dataset(key, (len(values),), h5py.vlen_dtype(np.uint8))[:] = values
                else:
                    file[key] = values

    return write


def in_parquet(column, **options):
    return lambda name: parquet.write_table(pa.table({"img": column, "label": LABELS}), name, **options)


def by_class(values):
    return {f"{label}/{n}": value for n, (label, value) in enumerate(zip(LABELS, values, strict=True))}


TEXT, BYTES = np.array(LABELS, "S"), [np.frombuffer(content, np.uint8) for content in encoded()]
PACKED = {
    "folders.zip": in_zip,
    "strings.hdf5": in_hdf5(**by_class(map(np.bytes_, encoded("BMP")))),
    "opaque.h5": in_hdf5(**by_class(map(np.void, encoded()))),
    "bytes.h5": in_hdf5(**by_class(BYTES)),
    "pixels.h5": in_hdf5(**by_class(PIXELS)),
    "ragged.h5": in_hdf5(images=[*BYTES[:5], np.append(BYTES[5], np.uint8(0))], labels=TEXT),
    "padded.h5": in_hdf5(images=np.array(encoded("BMP")), labels=TEXT),
    "stack.h5": in_hdf5(x=PIXELS, y=TEXT, masks=PIXELS[..., 0]),
    "plain.npz": lambda name: np.savez(name, images=PIXELS, labels=LABELS),
    "torch.npz": lambda name: np.savez_compressed(name, X=PIXELS.transpose(0, 3, 1, 2) / 255, y=LABELS),
    "binary.parquet": in_parquet(encoded(), row_group_size=4),
    "named.parquet": in_parquet([{"bytes": one, "path": f"x/{9 - n}.png"} for n, one in enumerate(encoded())]),
}


@pytest.mark.parametrize("name", PACKED)
def test_each_packed_image_has_its_own_pixels_and_label(name):
    PACKED[name](name)
    dataset = load_dataset([name])
    found = {
        images.read_image(path, 16).pixels.tobytes(): dataset.classes[label]
        for path, label in zip(dataset.paths, dataset.labels, strict=True)
    }
    assert found == {image.tobytes(): label for image, label in zip(PIXELS, LABELS, strict=True)}


def test_one_hot_labels_and_ids_come_with_an_array():
    np.savez("a.npz", x_train=PIXELS, y_train=np.eye(2)[[0, 1, 1, 0, 0, 1]], patient_id_train=[7, 7, 8, 8, 9, 9])
    dataset = load_dataset(["a.npz"])
    assert (dataset.labels.tolist(), dataset.patients.tolist()) == ([0, 1, 1, 0, 0, 1], list("778899"))


def test_a_folder_and_a_table_inside_a_zip_can_be_named():
    in_zip("a.zip")
    with zipfile.ZipFile("a.zip", "a") as file:
        file.writestr("truth.csv", "image,label\n1,x\n2,y\n5,x")
    assert load_dataset(["a.zip/set/b"], labels=Path("a.zip/truth.csv")).labels.tolist() == [0, 1, 0]


def test_an_archive_beside_loose_images_is_counted_and_not_read(tree):
    in_zip((root := tree("1.jpg")) / "a.zip")
    dataset = load_dataset([root])
    assert (len(dataset), [item.name for item in dataset.left_out]) == (1, [str(root / "a.zip")])


@pytest.mark.parametrize("name", ["folders.zip", "strings.hdf5", "plain.npz", "binary.parquet"])
def test_the_limit_on_an_images_bytes_holds(name, monkeypatch):
    PACKED[name](name)
    monkeypatch.setattr(images, "MAX_BYTES", 100)
    assert all("limit" in cause for cause in images.read_images(load_dataset([name]).paths.tolist(), 16))


@pytest.mark.parametrize("name", ["folders.zip", "plain.npz", "binary.parquet", "strings.hdf5"])
def test_half_a_download_is_refused_by_name(name):
    PACKED[name](name)
    Path(name).write_bytes(Path(name).read_bytes()[:2000])
    with pytest.raises(TwostageError, match=name):
        twostage.embed(name)


def test_links_to_other_files_are_not_followed():
    PACKED["stack.h5"]("other.h5")
    in_hdf5(x=h5py.ExternalLink("other.h5", "x"))("link.h5")
    with pytest.raises(TwostageError, match="no images"):
        load_dataset(["link.h5"])


@pytest.mark.parametrize("room", [0, 10**6])
def test_a_stream_gives_any_item_to_any_thread(monkeypatch, room):
    monkeypatch.setattr(archive, "_BYTES_A_CORE", room)
    starts = []
    stream = archive.Stream(lambda: starts.append(1) or (b"%d" % n for n in range(200)))
    wanted = np.random.default_rng(0).permutation(200).tolist()
    with ThreadPoolExecutor(4) as pool:
        assert list(map(int, pool.map(stream.get, wanted))) == wanted
    assert (len(starts) == 1) == bool(room)


def test_a_zip_is_embedded_as_its_files_are_and_only_once_and_shows_in_the_report(lesions, embedded, notices):
    def pack(files):
        with zipfile.ZipFile("skin.zip", "w") as file:
            for path in files:
                file.write(path, path.name)

    files = sorted(lesions[0].iterdir())
    pack(files[5:])
    twostage.embed("skin.zip", labels=lesions[1])
    pack(reversed(files))
    cache = twostage.embed("skin.zip", labels=lesions[1])
    assert "Embedded 5 images; reused 55" in notices.text
    assert np.array_equal(cache.features, embedded.features) and np.array_equal(cache.groups, embedded.groups)
    page = (twostage.balance_all(cache, techniques="none", folds=2).folder / "report.html").read_text(encoding="utf-8")
    assert page.count("data:image/jpeg") >= 15
    model = twostage.train(cache, folds=2)
    assert len(twostage.predict(model, "skin.zip").probabilities) == 60
    assert len(twostage.explain(model, Path("skin.zip", files[0].name)).pictures) == 1
    assert not [file for file in psutil.Process().open_files() if file.path.endswith("skin.zip")]
    with pytest.raises(TwostageError, match="also an input"):
        twostage.embed("skin.zip", output="skin.zip", overwrite=True)
