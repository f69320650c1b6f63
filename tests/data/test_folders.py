import os

import pytest

from twostage.data.dataset import load_dataset
from twostage.data.records import SPLIT_COLUMN
from twostage.errors import TwostageError


def names(dataset):
    return [dataset.classes[label] if label >= 0 else None for label in dataset.labels]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["mel/a.jpg", "nv/b.PNG"], ["mel", "nv"]),
        (["0/a.jpg", "1/b.jpg"], ["0", "1"]),
        (["class_1/a.jpg", "class_2/b.jpg"], ["class_1", "class_2"]),
        (["archive/skin/mel/a.jpg", "archive/skin/nv/b.jpg"], ["mel", "nv"]),
        (["mel/images/a.jpg", "nv/images/b.jpg"], ["mel", "nv"]),
        (["mel/p1/a.jpg", "mel/p2/b.jpg", "nv/p3/c.jpg"], ["mel", "mel", "nv"]),
        (["nv/a.jpg", "patch test/b.jpg"], ["nv", "patch test"]),
        (["mel/a.jpg", "nv/b.jpg", "stray.jpg"], ["mel", "nv", None]),
        (["mel/a.jpg"], ["mel"]),
        (["a.jpg", "b.jpg"], [None, None]),
        (["images/a.jpg"], [None]),
        (["HAM10000_images_part_1/a.jpg", "HAM10000_images_part_2/b.jpg"], [None, None]),
        (["paris/mel/a.jpg", "paris/nv/b.jpg", "rome/mel/c.jpg"], [None, None, None]),
    ],
)
def test_folders_give_classes_only_where_they_plainly_are(tree, notices, files, expected):
    assert names(load_dataset([tree(*files)])) == expected
    assert ("Classes from folder names" if any(expected) else "unlabelled") in notices.text


def test_split_folders_are_kept_and_are_not_classes(tree, notices):
    root = tree("Test/MEL/a.jpg", "Train/mel/b.jpg", "Train/nv/c.jpg", "val/mel/d.jpg")
    for sources in ([root], [root / "val", root / "Train", root / "Test"]):
        dataset = load_dataset(sources)
        assert names(dataset) == ["mel", "mel", "nv", "mel"]
        assert dataset.metadata[SPLIT_COLUMN].tolist() == ["test", "train", "train", "validation"]
    assert "test 1, train 2, validation 1" in notices.text


def test_published_folder_names_are_splits(tree):
    dataset = load_dataset([tree("ISIC_2019_Test_Input/a.jpg", "ISIC_2019_Training_Input/b.jpg")])
    assert dataset.metadata[SPLIT_COLUMN].tolist() == ["test", "train"]
    assert dataset.classes == ()


def test_folders_and_files_are_each_read_once_in_the_order_of_their_paths(tree, monkeypatch):
    root = tree("mel/b.jpg", "nv/a.jpg", "z.jpg")
    monkeypatch.chdir(root)
    dataset = load_dataset(["z.jpg", "nv", "mel", root / "mel", "nv/a.jpg"])
    assert dataset.paths.tolist() == [str(root / name) for name in ("mel/b.jpg", "nv/a.jpg", "z.jpg")]
    assert names(dataset) == ["mel", "nv", None]


def test_masks_and_system_files_are_left_out_and_listed(tree):
    skipped = ["._a.jpg", "a_superpixels.png", "a_Segmentation.png", "b.dcm"]
    root = tree("a.jpg", "LICENSE.txt", "__MACOSX/c.jpg", ".ipynb_checkpoints/a-checkpoint.jpg", *skipped)
    dataset = load_dataset([root])
    assert dataset.ids.tolist() == ["a"]
    assert {item.name for item in dataset.left_out} == {
        str(root / name) for name in (*skipped, "__MACOSX", ".ipynb_checkpoints")
    }


def test_links_are_followed_but_never_in_a_loop(tree):
    root = tree("all/mel/a.jpg", "elsewhere/b.jpg")
    (root / "all/mel/up").symlink_to(root / "all")
    (root / "all/alias").symlink_to(root / "all/mel")
    (root / "all/nv").symlink_to(root / "elsewhere")
    (root / "all/self").symlink_to(root / "all/self")
    dataset = load_dataset([root / "all"])
    assert names(dataset) == ["mel", "nv"]
    assert len(dataset.left_out) == 2


def test_repeated_stems_are_known_by_their_paths(tree):
    dataset = load_dataset([tree("mel/1.jpg", "mel/2.v1.jpg", "nv/1.jpg", "nv/1.png")])
    assert dataset.ids.tolist() == ["mel/1.jpg", "2.v1", "nv/1.jpg", "nv/1.png"]


def test_a_name_that_is_not_utf8_keeps_its_bytes(tree):
    try:
        root = tree(os.fsdecode(b"caf\xe9.jpg"))
    except OSError, UnicodeError:
        pytest.skip("this file system takes only Unicode names")
    assert os.fsencode(load_dataset([root]).paths[0]).endswith(b"caf\xe9.jpg")


def test_a_missing_or_empty_folder_is_named(tree):
    root = tree("notes.txt")
    with pytest.raises(TwostageError, match=r"no folder or file .*absent"):
        load_dataset([root / "absent"])
    with pytest.raises(TwostageError, match=r"no images in .*root"):
        load_dataset([root])


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("a/near/1.jpg a/far/2.jpg b/near/3.jpg b/far/4.jpg", "a a b b"),
        ("mel/1.jpg mel/nv/2.jpg nv/3.jpg", "mel mel nv"),
        ("mel/x/1.jpg nv/x/2.jpg", "mel nv"),
        ("+/1.jpg -/2.jpg", "+ -"),
        ("paris/mel/1.jpg paris/nv/2.jpg rome/mel/3.jpg rome/nv/4.jpg", "mel nv mel nv"),
        ("test/a/1.jpg train/a/2.jpg train/b/3.jpg", "a a b"),
    ],
)
def test_named_folders_are_the_classes_unless_they_plainly_hold_them(tree, files, expected):
    assert names(load_dataset(sorted(tree(*files.split()).iterdir()))) == expected.split()


def test_class_folders_that_are_named_in_several_parts_keep_the_split(tree):
    dataset = load_dataset(sorted(tree("test/a/1.jpg", "train/a/2.jpg", "train/b/3.jpg").glob("*/*")))
    assert (names(dataset), dataset.metadata[SPLIT_COLUMN].tolist()) == (["a", "a", "b"], ["test", "train", "train"])


def test_folders_of_copies_inside_class_folders_are_pooled(tree):
    assert names(load_dataset([tree("a/1.jpg", "a/aug/2.jpg", "b/3.jpg", "b/aug/4.jpg")])) == ["a", "a", "b", "b"]


def test_a_file_is_a_mask_only_beside_its_image(tree):
    kept = ["a.jpg", "a_lesion.jpg", "b_lesion.png", "masks/c.png"]
    root = tree(*kept, "a_lesion.bmp", "x/a_mask.jpg", "masks/a.png")
    assert load_dataset([root]).paths.tolist() == [str(root / name) for name in kept]


def _files(*folders, each=2):
    return [f"{folder}/{at}-{n}.jpg" for at, folder in enumerate(folders) for n in range(each)]


@pytest.mark.parametrize(
    ("files", "groups"),
    [
        (_files("mel/patient1", "mel/Patient 2", "nv/patient1", each=30), 2),
        (_files(*(f"{'mel' if n < 3 else 'nv'}/P{n:03}" for n in range(6))), 6),
        (_files(*(f"{name}/P{n}" for name in ("mel", "nv") for n in range(5))), 5),
        (_files(*(f"train/{name}/{n}" for name in ("mel", "nv") for n in range(5))), 10),
        (_files(*(f"{'mel' if n < 3 else 'nv'}/K{n}/visit{visit}" for n in range(6) for visit in (1, 2))), 6),
        (_files(*(f"{'mel' if name < 'c' else 'nv'}/{name}" for name in ("ada", "bo", "cy", "di", "ed"))), 5),
        (_files("malignant/mel", "malignant/bcc", "benign/nv", "benign/df", "benign/bkl"), 10),
        (_files(*(f"class_{n}" for n in range(6))), 12),
        (_files(*(f"{'mel' if n < 3 else 'nv'}/camera{n}" for n in range(6)), each=25), 150),
        (_files(*(f"images_part_{n}" for n in range(6))), 12),
    ],
)
def test_a_folder_of_one_patient_links_its_images(tree, files, groups):
    dataset = load_dataset([tree(*files)])
    assert len({link or row for row, link in enumerate(dataset.links)}) == groups


def test_patients_folders_link_also_where_a_table_has_the_labels(tree, table):
    files = _files(*(f"P{n}" for n in range(6)))
    labels = table("image,label\n" + "".join(f"{name},{'ab'[name < 'P3']}\n" for name in files))
    assert len(set(load_dataset([tree(*files)], labels=labels).links)) == 6
