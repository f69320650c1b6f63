"""The datasets in docs/data.md, each in its publisher's layout with invented values, loaded by the command there."""

import csv
import io
import json
import re
import shlex
import zipfile
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet

from twostage.cli.caches import embed
from twostage.data.dataset import load_dataset
from twostage.data.groups import link
from twostage.data.records import Fingerprints, parts_of, split_columns

DOCUMENTED = dict(
    re.findall(
        r"^\| ([^|]+) \| `twostage embed ([^`]+)` \|",
        (Path(__file__).parents[2] / "docs/data.md").read_text(encoding="utf-8"),
        re.MULTILINE,
    )
)
LAYOUTS = {}
TWO = ("mel", "nv")


def layout(name, classes, groups, split=None):
    def note(make):
        LAYOUTS[name] = make, classes, groups, split
        return make

    return note


def jpeg(seed):
    pixels = np.random.default_rng(list(str(seed).encode())).integers(256, size=(8, 8, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def files(*names):
    for name in map(Path, names):
        name.parent.mkdir(parents=True, exist_ok=True)
        name.write_bytes(jpeg(name.name))


def text(header, rows):
    csv.writer(file := io.StringIO()).writerows([header.split(","), *rows] if header else rows)
    return file.getvalue()


def sheet(name, header, rows):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text(header, rows), newline="")


def zipped(name, images, **tables):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as file:
        for image in images:
            file.writestr(image, jpeg(image.rpartition("/")[2]))
        for member, content in tables.items():
            file.writestr(member, content)


ISIC = [f"ISIC_99000{n:02}" for n in range(12)]


def one_hot(n, width):
    return [float(n % 2 == at) for at in range(width)]


@layout("ISIC 2016", {"benign": 6, "malignant": 6}, 12)
def _():
    zipped("ISBI2016_ISIC_Part3_Training_Data.zip", [f"ISBI2016_ISIC_Part3_Training_Data/{i}.jpg" for i in ISIC])
    rows = [[name, ("benign", "malignant")[n % 2]] for n, name in enumerate(ISIC)]
    sheet("ISBI2016_ISIC_Part3_Training_GroundTruth.csv", "", rows)


@layout("ISIC 2017", {"melanoma": 4, "seborrheic_keratosis": 4, "nevus": 4}, 12)
def _():
    names = [f"ISIC-2017_Training_Data/{i}{end}" for i in ISIC for end in (".jpg", "_superpixels.png")]
    zipped("ISIC-2017_Training_Data.zip", names)
    rows = [[name, float(n % 3 == 0), float(n % 3 == 1)] for n, name in enumerate(ISIC)]
    sheet("ISIC-2017_Training_Part3_GroundTruth.csv", "image_id,melanoma,seborrheic_keratosis", rows)


@layout("ISIC 2019", {"MEL": 6, "NV": 6}, 6)
def _():
    zipped("ISIC_2019_Training_Input.zip", [f"ISIC_2019_Training_Input/{i}.jpg" for i in ISIC])
    rows = [[name, *one_hot(n // 2, 9)] for n, name in enumerate(ISIC)]
    sheet("ISIC_2019_Training_GroundTruth.csv", "image,MEL,NV,BCC,AK,BKL,DF,VASC,SCC,UNK", rows)
    rows = [[name, 55.0, "head/neck", f"BCN_99{n // 2}", "male"] for n, name in enumerate(ISIC)]
    sheet("ISIC_2019_Training_Metadata.csv", "image,age_approx,anatom_site_general,lesion_id,sex", rows)


@layout("ISIC 2020", {"0": 6, "1": 6}, 3)
def _():
    zipped("ISIC_2020_Training_JPEG.zip", [f"train/{i}.jpg" for i in ISIC])
    rows = [[i, f"IP_{n // 4}", f"IL_{n}", "male", "unknown", "benign", n % 2] for n, i in enumerate(ISIC)]
    header = "image_name,patient_id,lesion_id,sex,diagnosis,benign_malignant,target"
    sheet("ISIC_2020_Training_GroundTruth_v2.csv", header, rows)


@layout("ISIC 2024", {"0": 6, "1": 6}, 3)
def _():
    with h5py.File("train-image.hdf5", "w") as file:
        for name in ISIC:
            file[name] = np.bytes_(jpeg(name))
    rows = [[name, n % 2, f"IP_{n // 4}", 60.0, "", "Benign"] for n, name in enumerate(ISIC)]
    sheet("train-metadata.csv", "isic_id,target,patient_id,age_approx,lesion_id,iddx_1", rows)


@layout("HAM10000, from Kaggle", {"mel": 12, "nv": 12}, 6)
def _():
    images = [f"{start}10000_images_part_{n % 2 + 1}/{i}.jpg" for start in ("HAM", "ham") for n, i in enumerate(ISIC)]
    rows = [[f"HAM_99{n // 2}", name, TWO[n // 2 % 2], "histo"] for n, name in enumerate(ISIC)]
    tables = {"HAM10000_metadata.csv": text("lesion_id,image_id,dx,dx_type", rows)}
    zipped("archive.zip", images, **tables, **{"hmnist_8_8_L.csv": "pixel0000,pixel0001,label\n3,4,0\n"})


@layout("An ISIC Archive collection, such as BCN20000 or HIBA", {"Benign": 6, "Malignant": 6}, 6)
def _():
    files(*(f"ISIC-images/{name}.jpg" for name in ISIC))
    rows = [[i, "CC-BY", ("Benign", "Malignant")[n // 2 % 2], f"x{n % 3}", f"IL_{n // 2}"] for n, i in enumerate(ISIC)]
    sheet("ISIC-images/metadata.csv", "isic_id,copyright_license,diagnosis_1,diagnosis_2,lesion_id", rows)


@layout("MILK10k", {"AKIEC": 6, "BCC": 6}, 6)
def _():
    files(*(f"MILK10k_Training_Input/IL_99{n // 2}/{name}.jpg" for n, name in enumerate(ISIC)))
    rows = [[f"IL_99{n}", *one_hot(n, 4)] for n in range(6)]
    sheet("MILK10k_Training_GroundTruth.csv", "lesion_id,AKIEC,BCC,BEN_OTH,BKL", rows)
    rows = [[f"IL_99{n // 2}", ("clinical: close-up", "dermoscopic")[n % 2], i, 3] for n, i in enumerate(ISIC)]
    sheet("MILK10k_Training_Metadata.csv", "lesion_id,image_type,isic_id,skin_tone_class", rows)


@layout("PAD-UFES-20", {"BCC": 6, "NEV": 6}, 3)
def _():
    names = [f"PAT_{n // 4}_{n // 2}_{n}.png" for n in range(12)]
    for part in (1, 2):
        Path("images").mkdir(exist_ok=True)
        zipped(f"images/imgs_part_{part}.zip", [f"imgs_part_{part}/{name}" for name in names[part - 1 :: 2]])
    rows = [[f"PAT_{n // 4}", n // 2, True, ("BCC", "NEV")[n // 2 % 2], name] for n, name in enumerate(names)]
    sheet("metadata.csv", "patient_id,lesion_id,smoke,diagnostic,img_id", rows)


@layout("Derm7pt", {"melanoma": 6, "clark nevus": 5}, 6)
def _():
    files(*(f"images/NEL/Nel{n:03}.jpg" for n in range(11)))
    pairs = [[f"NEL/NEL{min(2 * n + 1, 10):03}.JPG", f"NEL/Nel{2 * n:03}.jpg"] for n in range(6)]
    rows = [[n + 1, ("melanoma", "clark nevus")[n % 2], n % 4, "absent", *pairs[n], "", ""] for n in range(6)]
    sheet("meta/meta.csv", "case_num,diagnosis,seven_point_score,streaks,clinic,derm,case_id,notes", rows)


@layout("SCIN", {"Eczema": 3, "Tinea": 4, None: 5}, 6)
def _():
    paths = [[f"dataset/images/-77{n}{k}.png" if k <= n % 3 else "" for k in range(3)] for n in range(6)]
    files(*filter(None, sum(paths, [])))  # noqa: RUF017
    rows = [[-9 * 10**17 - n, "SCIN", "AGE_UNKNOWN", *paths[n], "CLOSE_UP"] for n in range(6)]
    header = "case_id,source,age_group,image_1_path,image_2_path,image_3_path,image_1_shot_type"
    sheet("dataset/scin_cases.csv", header, rows)
    weights = [{"Eczema": 0.7, "Tinea": 0.3}, {"Eczema": 1.0}, {}, {"Acne": 0.2, "Tinea": 0.8}]
    weights += [{"Eczema": 0.5, "Tinea": 0.5}, {"Tinea": 1.0}]
    rows = [[-9 * 10**17 - n, list(one), one, "FST2"] for n, one in enumerate(weights)]
    header = "case_id,dermatologist_skin_condition_on_label_name,weighted_skin_condition_label,monk_skin_tone_label_us"
    sheet("dataset/scin_labels.csv", header, rows)


@layout("PH2", {"Common Nevus": 4, "Atypical Nevus": 4, "Melanoma": 4}, 12)
def _():
    book = openpyxl.Workbook()
    for row in (
        ["PH2"],
        [None, "Legends", "A", "Absent"],
        [],
        [None, None, "Clinical Diagnosis", None, None, "Colors"],
    ):
        book.active.append(row)
    header = "Image Name,Histological Diagnosis,Common Nevus,Atypical Nevus,Melanoma,Asymmetry\n(0/1/2),White,Red"
    book.active.append(header.split(","))
    for n in range(12):
        start = f"PH2 Dataset images/IMD9{n:02}/IMD9{n:02}"
        files(f"{start}_Dermoscopic_Image/IMD9{n:02}.bmp", f"{start}_lesion/IMD9{n:02}_lesion.bmp")
        files(f"{start}_roi/IMD9{n:02}_R1_Label4.bmp")
        marks = ["X" if mark else None for mark in (n % 3 == 0, n % 3 == 1, n % 3 == 2, n % 2, n % 5)]
        book.active.append([f"IMD9{n:02}", "Blue Nevus" if n == 3 else None, *marks[:3], n % 7 // 3, *marks[3:]])
    book.save("PH2_dataset.xlsx")


@layout("Fitzpatrick17k", {"psoriasis": 6, "melanoma": 6}, 12)
def _():
    names = [f"{n * 7**40:032x}"[-32:] for n in range(1, 13)]
    files(*(f"images/{name}.jpg" for name in names))
    rows = [[i, n % 6, ("psoriasis", "melanoma")[n % 2], "x", "y", "", f"a.example/{n}"] for n, i in enumerate(names)]
    sheet(
        "fitzpatrick17k.csv", "md5hash,fitzpatrick_scale,label,nine_partition_label,three_partition_label,qc,url", rows
    )


@layout("DDI", {"False": 6, "True": 6}, 12)
def _():
    files(*(f"ddi/{n:06}.png" for n in range(1, 13)))
    rows = [[n, n + 1, f"{n + 1:06}.png", (12, 34, 56)[n % 3], bool(n % 2), f"kind-{n % 4}"] for n in range(12)]
    sheet("ddi/ddi_metadata.csv", ",DDI_ID,DDI_file,skin_tone,malignant,disease", rows)


@layout("DermaMNIST", {"0": 6, "1": 6}, 12, {"train": 4, "validation": 4, "test": 4})
def _():
    arrays, random = {}, np.random.default_rng(0)
    for part in ("train", "val", "test"):
        arrays[f"{part}_images"] = random.integers(256, size=(4, 28, 28, 3), dtype=np.uint8)
        arrays[f"{part}_labels"] = np.array([[0], [1], [0], [1]], np.uint8)
    np.savez_compressed("dermamnist.npz", **arrays)


@layout("Class folders, such as DermNet, SD-198 or MED-NODE", {"mel": 6, "nv": 6}, 12, {"train": 8, "test": 4})
def _():
    files(*(f"images/{'train' if n < 8 else 'test'}/{TWO[n % 2]}/{n}.jpg" for n in range(12)))


@layout("A Roboflow export", {"mel": 6, "nv": 4, None: 2}, 6, {"train": 8, "validation": 4})
def _():
    names = [f"{'train' if n < 8 else 'valid'}/im{n // 2}x_jpg.rf.{n * 7**33 + 1:032x}.jpg" for n in range(12)]
    rows = [
        [name.partition("/")[2], *(f" {int(k == (1, 2, 1, 0, 1, 2)[n // 2])}" for k in range(3))]
        for n, name in enumerate(names)
    ]
    header = "filename, Unlabeled, mel, nv"
    zipped(
        "export.zip",
        names,
        **{"train/_classes.csv": text(header, rows[:8]), "valid/_classes.csv": text(header, rows[8:])},
    )


@layout("A Hugging Face image folder", {"mel": 4, "nv": 8}, 12, {"train": 8, "test": 4})
def _():
    for part, labels in (("train", TWO * 4), ("test", ["nv"] * 4)):
        for n in range(len(labels)):
            Path("dataset", part).mkdir(parents=True, exist_ok=True)
            Path(f"dataset/{part}/{n}.jpg").write_bytes(jpeg(f"{part}{n}"))
        lines = (json.dumps({"file_name": f"{n}.jpg", "label": label}) for n, label in enumerate(labels))
        Path("dataset", part, "metadata.jsonl").write_text("\n".join(lines))


@layout("Hugging Face's Parquet files", {"mel": 6, "nv": 6}, 6, {"train": 8, "test": 4})
def _():
    Path("dataset/data").mkdir(parents=True)
    features = {"info": {"features": {"label": {"_type": "ClassLabel", "names": TWO}}}}
    for at, name in enumerate(["train-00000-of-00002", "train-00001-of-00002", "test-00000-of-00001"]):
        rows = [
            {"image": {"bytes": jpeg(n), "path": None}, "lesion_id": f"HAM_{n // 2}", "label": n // 2 % 2}
            for n in range(4 * at, 4 * at + 4)
        ]
        table = pa.Table.from_pylist(rows, metadata={"huggingface": json.dumps(features)})
        parquet.write_table(table, f"dataset/data/{name}.parquet")


def test_every_documented_dataset_has_a_layout():
    assert list(DOCUMENTED) == list(LAYOUTS)


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_documented_command_gives_the_classes_groups_and_split(name):
    from twostage.embedding.images import file_hashes

    make, classes, groups, split = LAYOUTS[name]
    make()
    given = embed.make_context("embed", shlex.split(DOCUMENTED[name])).params
    dataset = load_dataset(**{key: given[key] for key in ("images", "labels", "metadata", "label_column")})
    assert Counter(dataset.classes[label] if label >= 0 else None for label in dataset.labels) == classes
    hashes = file_hashes(dataset.paths)
    assert all(hashes)
    links = link(Fingerprints.of(dataset, hashes, np.empty((len(dataset), 0, 32, 32), np.uint8)))
    assert len(set(links.groups)) == groups
    assert [Counter(parts_of(dataset.metadata[column])) for column in split_columns(dataset)] == [split] * bool(split)
