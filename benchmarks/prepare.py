"""Build DATA, the folder of image sets that the benchmarks take, from the folders that `twostage fetch` makes.

set          needs               rule
isic2016     isic2016            every image, scaled to 512 pixels on its longer side
ham224       isic2019            5,984 HAM10000 lesions, one image of each, its centre square scaled to 224×224
ham_lesions  ham10000            1,850 lesions with all their 3,016 images, scaled to 200×150
fullsize     isic2016, ham10000  22 files of six sizes, unchanged

The last three are seeded samples with the same counts as the sets behind the figures in docs/, but they are not the
same images. The ham224 behind those figures was also cleared of hair by a third party, which this script does not do.
So expect figures that are close to the printed ones, and not identical. A set that DATA already holds is kept.
"""

import argparse
import csv
import hashlib
import shutil
from collections import defaultdict
from pathlib import Path

from joblib import Parallel, delayed
from PIL import Image

SEED = 0
HAM224_LESIONS_BY_CLASS = {"NV": 4323, "BKL": 583, "MEL": 491, "BCC": 264, "SCC": 114, "VASC": 80, "AK": 69, "DF": 60}
HAM_LESIONS_BY_IMAGE_COUNT = {1: 950, 2: 660, 3: 218, 4: 19, 5: 2, 6: 1}
FULLSIZE_FILES_BY_SIZE = {
    "isic2016": {(767, 576): 4, (1024, 768): 4, (1504, 1129): 2, (2048, 1536): 2, (3072, 2304): 2},
    "ham10000": {(600, 450): 8},
}
IMAGE_FOLDERS = {
    "isic2016": ("ISBI2016_ISIC_Part3_Training_Data", "ISBI2016_ISIC_Part3_Test_Data"),
    "isic2019": ("ISIC_2019_Training_Input",),
    "ham10000": ("HAM10000_images_part_1", "HAM10000_images_part_2"),
}


def shuffled(names):
    """Return the names ordered by the SHA-256 of the seed and the name, which no library version can change."""
    return sorted(names, key=lambda name: hashlib.sha256(f"{SEED} {name}".encode()).digest())


def sample(names, count, what):
    if len(names) < count:
        raise SystemExit(f"Error: {count:,} {what} are needed, but the fetched data has only {len(names):,}.")
    return shuffled(names)[:count]


def jpegs(fetched, dataset):
    """Return the JPEG files of a fetched dataset by image id."""
    folders = (fetched / dataset / name for name in IMAGE_FOLDERS[dataset])
    return {path.stem: path for folder in folders for path in folder.rglob("[!.]*.jpg")}


def read_rows(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def write_rows(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def images_by_lesion(rows, id_column):
    lesions = defaultdict(list)
    for row in rows:
        lesions[row["lesion_id"]].append(row[id_column])
    return lesions


def longer_side_512(image):
    return image.resize([round(side * 512 / max(image.size)) for side in image.size], Image.Resampling.LANCZOS)


def centre_square_224(image):
    side = min(image.size)
    left, top = (image.width - side) // 2, (image.height - side) // 2
    return image.crop((left, top, left + side, top + side)).resize((224, 224), Image.Resampling.BICUBIC)


def whole_200_by_150(image):
    return image.resize((200, 150), Image.Resampling.BICUBIC)


def save_resized(sources, folder, resize, quality):
    def save(source):
        with Image.open(source) as image:
            resize(image.convert("RGB")).save(folder / source.name, quality=quality, exif=image.getexif())

    folder.mkdir()
    Parallel(-1, prefer="threads")(delayed(save)(source) for source in sources)


def isic2016(fetched, target):
    files = jpegs(fetched, "isic2016").values()
    for name, part in (("train", "Training"), ("test", "Test")):
        stem = f"ISBI2016_ISIC_Part3_{part}"
        shutil.copyfile(fetched / "isic2016" / f"{stem}_GroundTruth.csv", target / f"{stem}_GroundTruth.csv")
        sources = [path for path in files if path.is_relative_to(fetched / "isic2016" / f"{stem}_Data")]
        save_resized(sources, target / name, longer_side_512, quality=90)


def ham224(fetched, target):
    labels = read_rows(fetched / "isic2019/ISIC_2019_Training_GroundTruth.csv")
    metadata = read_rows(fetched / "isic2019/ISIC_2019_Training_Metadata.csv")
    lesions = images_by_lesion((row for row in metadata if row["lesion_id"].startswith("HAM_")), "image")
    one_per_lesion = {shuffled(images)[0] for images in lesions.values()}
    chosen = set()
    for name, count in HAM224_LESIONS_BY_CLASS.items():
        candidates = [row["image"] for row in labels if row["image"] in one_per_lesion and float(row[name]) == 1]
        chosen.update(sample(candidates, count, f"{name} lesions"))
    write_rows(target / "labels.csv", [row for row in labels if row["image"] in chosen])
    write_rows(target / "metadata.csv", [row for row in metadata if row["image"] in chosen])
    sources = files_of(chosen, fetched, "isic2019")
    save_resized(sources, target / "images", centre_square_224, quality=95)


def ham_lesions(fetched, target):
    rows = read_rows(fetched / "ham10000/HAM10000_metadata.csv")
    lesions, chosen = images_by_lesion(rows, "image_id"), set()
    for size, count in HAM_LESIONS_BY_IMAGE_COUNT.items():
        candidates = [lesion for lesion, images in lesions.items() if len(images) == size]
        for lesion in sample(candidates, count, f"lesions with {size} images"):
            chosen.update(lesions[lesion])
    write_rows(target / "HAM10000_metadata.csv", [row for row in rows if row["image_id"] in chosen])
    files = files_of(chosen, fetched, "ham10000")
    for part in IMAGE_FOLDERS["ham10000"]:
        sources = [path for path in files if path.is_relative_to(fetched / "ham10000" / part)]
        save_resized(sources, target / part, whole_200_by_150, quality=75)


def fullsize(fetched, target):
    """Copy files of each wanted size. Where there are too few, those nearest in pixel count make up the number."""
    for dataset, counts in FULLSIZE_FILES_BY_SIZE.items():
        files, pixel_counts = jpegs(fetched, dataset), {}
        for name in shuffled(files):
            with Image.open(files[name]) as image:
                pixel_counts[name] = image.width * image.height
        for (width, height), count in counts.items():
            gaps = {name: abs(pixels - width * height) for name, pixels in pixel_counts.items()}
            for name in sorted(gaps, key=gaps.get)[:count]:
                shutil.copyfile(files[name], target / files[name].name)
                del pixel_counts[name]


def files_of(ids, fetched, dataset):
    files = jpegs(fetched, dataset)
    if missing := sorted(ids - files.keys()):
        raise SystemExit(
            f"Error: {fetched / dataset} lacks {len(missing):,} of the images in its table, such as {missing[0]}. "
            f"Delete its image folders and run `twostage fetch {dataset}` again."
        )
    return [files[name] for name in sorted(ids)]


SETS = {  # the function that builds the set, and the fetched datasets that it reads
    "isic2016": (isic2016, ["isic2016"]),
    "ham224": (ham224, ["isic2019"]),
    "ham_lesions": (ham_lesions, ["ham10000"]),
    "fullsize": (fullsize, ["isic2016", "ham10000"]),
}


def require_fetched(fetched, dataset):
    for name in IMAGE_FOLDERS[dataset]:
        if not (folder := fetched / dataset / name).is_dir():
            raise SystemExit(
                f"Error: there is no folder {folder}. Run `twostage fetch {dataset} -o {fetched / dataset}`, "
                "or leave out the sets that need it with --only."
            )


def build(name, fetched, data):
    """Build a set under a temporary name, so that an interrupted run leaves no set that looks complete."""
    staging = data / f".{name}.partial"
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    SETS[name][0](fetched, staging)
    staging.rename(data / name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", metavar="DATA", type=Path, help="the folder to build, such as data/benchmarks")
    parser.add_argument("--fetched", type=Path, default=Path("data"), help="holds the fetched folders (default: data)")
    parser.add_argument("--only", nargs="+", choices=SETS, default=list(SETS), help="the sets to build")
    options = parser.parse_args()
    if options.data.resolve() == options.fetched.resolve():
        parser.error(f"DATA must not be the folder of fetched data. Try {options.fetched / 'benchmarks'}.")
    missing = [name for name in SETS if name in options.only and not (options.data / name).exists()]
    for name in missing:
        for dataset in SETS[name][1]:
            require_fetched(options.fetched, dataset)
    for name in dict.fromkeys(options.only):
        if name in missing:
            build(name, options.fetched, options.data)
        count = len(list((options.data / name).rglob("*.jpg")))
        print(f"{'Built' if name in missing else 'Kept'} {options.data / name}: {count:,} images.")
