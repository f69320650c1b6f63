"""Which row of which table labels which image."""

import json
from pathlib import Path

import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from twostage.data.dataset import load_dataset
from twostage.data.packed_ids import unpack
from twostage.data.records import SPLIT_COLUMN
from twostage.errors import TwostageError


def names(dataset):
    return [dataset.classes[label] if label >= 0 else None for label in dataset.labels]


def sets(dataset):
    """Return a number for each image that those with a shared id have in common."""
    keys = list(zip(dataset.patients, dataset.lesions, *unpack(dataset.links).values(), strict=True))
    return [keys.index(key) if any(key) else row for row, key in enumerate(keys)]


@pytest.fixture
def load(tmp_path):
    """Write files that differ, and tables, and load the folder. Tables are given by their paths."""

    def run(files, tables, images=("root",), **options):
        for name, content in ({f"root/{name}": name for name in files.split()} | tables).items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load_dataset(images, **options)

    return run


REPEATED = "test/1.jpg test/2.jpg train/1.jpg train/2.jpg"


@pytest.mark.parametrize("tables", [("root/train/t.csv", "root/test/t.csv"), ("train.csv", "labels/test_truth.csv")])
def test_each_table_labels_its_own_part(load, tables):
    written = dict(zip(tables, ["image,label\n1,a\n2,B", "file,dx\n1.jpg,b\n./2.jpg,B"], strict=True))
    assert names(load(REPEATED, written, labels=tables)) == ["B", "B", "a", "B"]
    assert names(load(REPEATED, written, labels=tables[0])) == [None, None, "a", "B"]


def test_a_row_whose_image_is_missing_does_not_take_another_parts(load):
    tables = {"root/train/t.csv": "image,label\n1,a\n2,b"}
    assert names(load("test/1.jpg test/2.jpg train/1.jpg", tables, labels=list(tables))) == [None, None, "a"]


def test_a_table_does_not_label_test_images_that_repeat_the_names_beside_it(load):
    with pytest.raises(TwostageError, match="none of the 2 ids"):
        load(REPEATED, {"root/train/t.csv": "image,label\n1,a\n2,b"}, ["root/test"], labels="root/train/t.csv")


def test_a_table_still_labels_images_that_were_moved_to_another_part(load):
    tables = {"root/train/t.csv": "image,label\n1,a\n2,b"}
    assert names(load("train/1.jpg val/2.jpg", tables, labels=list(tables))) == ["a", "b"]


def test_tables_that_disagree_leave_the_image_unlabelled_and_their_names_give_the_split(load):
    tables = {"train.csv": "image,label\na,x\nb,y\nc,x", "test.csv": "image,label\nc,y\nd,y"}
    dataset = load("a.jpg b.jpg c.jpg d.jpg", tables, labels=list(tables))
    assert names(dataset) == ["x", "y", None, "y"]
    assert dataset.metadata[SPLIT_COLUMN].tolist() == ["train", "train", "test", "test"]


def test_every_metadata_table_is_read(load):
    tables = {"1.csv": "image,patient\na,P\nb,Q", "2.csv": "image,patient\nc,P", "3.csv": "patient,age\nP,50\nQ,9"}
    dataset = load("a.jpg b.jpg c.jpg", tables, metadata=list(tables))
    assert (sets(dataset), dataset.metadata["age"].tolist()) == ([0, 1, 0], ["50", "9", "50"])


@pytest.mark.parametrize(
    ("files", "labels", "metadata"),
    [
        ("a.jpg b.jpg c.jpg d.jpg", "Lesion No,dx\nL1,x\nL2,y", "image,lesion_id\na,L1\nb,l1\nc,L2\nd,L2"),
        ("1.jpg 2.jpg 3.jpg 4.jpg", "lesion_id,dx\n1,x\n2,y", "image,lesion_id\n1,1\n2,1\n3,2\n4,2"),
        ("a.jpg b.jpg c.jpg d.jpg", "id,dx\n7,x\n8,y", "file,id\na,7\nb,7\nc,8\nd,8"),
        (
            "a.jpg b.jpg c.jpg d.jpg",
            "patient,lesion,dx\nP,1,x\nQ,1,y",
            "image,patient,lesion\na,P,1\nb,P,1\nc,Q,1\nd,Q,1",
        ),
        ("K1/a.jpg K1/b.jpg K2/a.jpg K2/b.jpg", "Akte,dx\nK1,x\nK2,y", None),
        ("1/1.jpg 1/2.jpg 2/1.jpg 2/2.jpg", "case,dx\n1,x\n2,y", None),
        ("K1_a.jpg K1_b.jpg K2_a.jpg K2_b.jpg", "case_id,dx\nK1,x\nK2,y", None),
        ("a.jpg b.jpg c.jpg d.jpg", "far,near,dx\na.jpg,b.jpg,x\nc.jpg,d.jpg,y", None),
        ("a.jpg b.jpg c.jpg d.jpg", "image_1,image_2,image_3,dx\na,b,,x\nc,,d,y", None),
        ("1.jpg 2.jpg 3.jpg 4.jpg", "image,image_2,dx\n1,2,x\n3,4,y", None),
        ("a.jpg b.jpg c.jpg d.jpg", "images,dx\na.jpg; b.jpg,x\n\"['c', 'd']\",y", None),
    ],
)
def test_a_row_labels_and_links_all_of_its_images(load, files, labels, metadata):
    tables = {"l.csv": labels} | ({"m.csv": metadata} if metadata else {})
    dataset = load(files, tables, labels="l.csv", metadata=metadata and "m.csv")
    assert (names(dataset), sets(dataset)) == (["x", "x", "y", "y"], [0, 0, 2, 2])
    assert dataset.left_out == ()


def test_the_id_column_chooses_among_a_rows_images(load):
    files, tables = "1.jpg 2.jpg 3.jpg 4.jpg", {"l.csv": "clinic,derm,dx\n1,2,x\n3,4,y"}
    with pytest.raises(TwostageError, match="several as A,B"):
        load(files, tables, labels="l.csv")
    assert names(load(files, tables, labels="l.csv", id_column="derm")) == [None, "x", None, "y"]
    assert names(load(files, tables, labels="l.csv", id_column="clinic,derm")) == ["x", "x", "y", "y"]


@pytest.mark.parametrize("column", ["mask", "nearest", "age"])
def test_other_columns_that_match_files_label_nothing(load, column):
    cells = {"mask": ("m1.png", "m2.png"), "nearest": ("b.jpg", "a.jpg"), "age": (50, 60)}[column]
    tables = {"l.csv": f"image,{column},dx\na,{cells[0]},x\nb,{cells[1]},y"}
    dataset = load("50.jpg 60.jpg a.jpg b.jpg m1.png m2.png", tables, labels="l.csv")
    assert names(dataset) == [None, None, "x", "y", None, None]


def test_a_table_of_other_images_is_not_joined_by_its_patients_or_its_numbers(load):
    tables = {"l.csv": "image,patient,dx\np,P,x\nq,Q,y", "m.csv": "image,patient\na,P\nb,Q"}
    with pytest.raises(TwostageError, match="none of the 2 ids"):
        load("0/a.jpg 1/b.jpg", tables, labels="l.csv", metadata="m.csv")
    with pytest.raises(TwostageError, match="none of the 9 ids"):
        load("", {"n.csv": "id,dx\n" + "".join(f"{n},c{n % 2}\n" for n in range(9))}, labels="n.csv")


def test_two_files_with_the_same_bytes_fit_one_id(load):
    tables = {"root/p/1.jpg": "same", "root/q/1.jpg": "same", "l.csv": "image,label\n1,a\n2,b"}
    assert names(load("r/2.jpg", tables, labels="l.csv")) == ["a", "a", "b"]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("a.jpg b.jpg c.jpg d.jpg", "x y y x"),
        ("p1/a.jpg p1/b.jpg p2/c.jpg p2/d.jpg", "x y y x"),
        ("p1/a.jpg p2/b.jpg p3/c.jpg p4/d.jpg", "x y y x"),
        ("mel/a.jpg nv/b.jpg nv/c.jpg mel/d.jpg", "mel mel nv nv"),
    ],
)
def test_hugging_faces_table_labels_unless_the_folders_are_its_classes(load, files, expected):
    rows = [f"{name},{label}" for name, label in zip(files.split(), "xyyx", strict=True)]
    assert names(load(files, {"root/metadata.csv": "\n".join(["file_name,label", *rows])})) == expected.split()


def test_captions_are_no_labels(load):
    assert not load("a.jpg b.jpg", {"root/metadata.csv": "file_name,text\na.jpg,A mole\nb.jpg,A scar"}).classes


THOUSANDS = "999.jpg 1000.jpg 1001.jpg 1.jpg"


@pytest.mark.parametrize("mark", [",", ".", " ", "'", "\xa0"])
def test_separators_of_thousands_do_not_count(load, mark):
    tables = {"l.csv": f"image;label\n999;a\n1{mark}000;b\n1{mark}001;c"}
    assert names(load(THOUSANDS, tables, labels="l.csv")) == [None, "b", "c", "a"]


@pytest.mark.parametrize("mark", ",.")
def test_three_decimals_are_no_thousands(load, mark):
    tables = {"l.csv": "image;label\n1.000;0.000\n1001.000;1.000".replace(".", mark)}
    assert names(load(THOUSANDS, tables, labels="l.csv")) == ["0", None, "1", None]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("image,label\na,+\nb,-\nc,+", {}, ["+", "-", "+"]),
        ("image,label\na,x\nb,-\nc,y", {}, ["x", None, "y"]),
        ("image,label\na,Unknown\nb,unlabeled\nc,y", {}, [None, None, "y"]),
        ("image,label\na,Unknown\nb,unlabeled\nc,y", {"keep_class": ["unknown"]}, ["Unknown", None, "y"]),
        ("image,Melanoma\na,X\nb,\nc,x", {}, ["Melanoma", "not Melanoma", "Melanoma"]),
        ("image,M,N,hair\na,✓,,✓\nb,,✓,\nc,✓,,", {}, ["M", "N", "M"]),
        ("image,M,N,male,female\na,x,,x,\nb,,x,x,\nc,x,,,x", {"label_column": "m,n"}, ["M", "N", "M"]),
        ("image,Diagnosis,\n,M,N\na,x,\nb,,x\nc,x,", {}, ["M", "N", "M"]),
        ("a.jpg 0\nb.jpg  1\nc.jpg 0\n", {}, ["0", "1", "0"]),
    ],
)
def test_what_is_a_class(load, text, options, expected):
    assert names(load("a.jpg b.jpg c.jpg", {"l.csv": text}, labels="l.csv", **options)) == expected


def test_two_sets_of_one_hot_columns_are_asked_about(load):
    with pytest.raises(TwostageError, match='--label-column "M,N"'):
        load("a.jpg b.jpg c.jpg", {"l.csv": "image,M,N,male,female\na,x,,x,\nb,,x,x,\nc,x,,,x"}, labels="l.csv")


def test_a_folder_called_unknown_is_a_class_only_if_it_is_named(load):
    assert names(load("mel/a.jpg nv/b.jpg unknown/c.jpg", {})) == ["mel", "nv", None]
    assert names(load("", {}, ["root/mel", "root/unknown"])) == ["mel", "unknown"]


ROWS = [{"image": "a.jpg", "label": "mélanome", "patient": 7}, {"image": "b.jpg", "label": "nævus", "patient": None}]
TEXT = "image\tlabel\tpatient\r\na.jpg\tmélanome\t7\r\nb.jpg\tnævus\t\r\n"


def _workbook(name):
    book = openpyxl.Workbook()
    for row in (ROWS[0], *(row.values() for row in ROWS)):
        book.active.append(list(row))
    book.save(name)


SAVED = {
    "windows.txt": lambda name: name.write_bytes(TEXT.encode("cp1252")),
    "little.txt": lambda name: name.write_bytes(("\ufeff" + TEXT).encode("utf-16-le")),
    "big.csv": lambda name: name.write_bytes(("\ufeff" + TEXT).encode("utf-16-be")),
    "book.XLSX": _workbook,
    "lines.jsonl": lambda name: name.write_bytes("\r\n\n".join(map(json.dumps, ROWS)).encode("utf-8-sig")),
    "sparse.jsonl": lambda name: name.write_text(
        json.dumps({"label": ["nævus"], "image": "b"}) + "\n" + json.dumps({**ROWS[0], "patient": {"id": 7.0}})
    ),
    "list.json": lambda name: name.write_text(json.dumps(ROWS, indent=2)),
    "table.parquet": lambda name: parquet.write_table(pa.Table.from_pylist(ROWS), name),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_kind_of_file_gives_the_same_table(load, name):
    SAVED[name](Path(name))
    dataset = load("a.jpg b.jpg", {}, labels=name)
    assert names(dataset) == ["mélanome", "nævus"]
    assert [patient.removesuffix(".0") for patient in dataset.patients] == ["7", ""]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("l.jsonl", '{"image": "a"}\n{"image"', "line 2"),
        ("l.jsonl", "3", "not a row"),
        ("l.parquet", "text", "Parquet"),
    ],
)
def test_a_damaged_table_is_refused_with_the_cause(load, name, content, message):
    with pytest.raises(TwostageError, match=message):
        load("a.jpg", {name: content}, labels=name)
