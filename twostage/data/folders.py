"""Finding image files, and reading classes and splits from the folders that they lie in."""

# ruff: noqa: PTH100, PTH110, PTH112, PTH113, PTH116, PTH119 (pathlib costs more per file than the whole walk)

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from twostage._runtime.files import StrPath
from twostage._runtime.messages import log
from twostage.data.columns import listing
from twostage.data.labels import MAX_CLASSES
from twostage.data.names import IMAGE_SUFFIXES, TABLE_SUFFIXES, UNSUPPORTED_SUFFIXES, folded, stem
from twostage.data.records import PART_NAMES, LeftOut
from twostage.errors import TwostageError

_MASK = re.compile(r"_(superpixels|segmentation|attribute_[a-z_]+)\.\w+$", re.IGNORECASE)
_SYSTEM = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN")
_GENERIC = r"(images?|imgs?|photos?|pictures?|data|set|dir|input|output|files|jpe?g|png|raw|unlabell?ed|\W|_)"
_CONTAINER = re.compile(rf"{_GENERIC}*|(isic|isbi|ham10000).*|(.*[\W_])?(part|batch|chunk|shard|fold|images)[\W_]*\d+")

Folders = tuple[str, ...]


class Found(NamedTuple):
    """Image files in the order of their paths."""

    ids: list[str]
    paths: list[str]
    folders: list[Folders]
    """Each file's folders, from the one that was named down. That one comes first, as a blank if it is the only one."""
    left_out: list[LeftOut]
    tables: list[str]
    """The tables that lie in the same folders."""


def find_images(sources: Sequence[StrPath]) -> Found:
    """Return the image files in and under the sources, without opening any."""
    roots = sorted({os.path.abspath(source) for source in sources})
    files: dict[str, Folders] = {}
    left_out: list[LeftOut] = []
    tables: list[str] = []
    visited: set[tuple[int, int]] = set()
    several = sum(map(os.path.isdir, roots)) > 1
    for root in roots:
        if os.path.isdir(root):
            files.update(_walk(root, (os.path.basename(root) if several else "",), visited, left_out, tables))
        elif os.path.exists(root):
            files.setdefault(root, ("",))
        else:
            raise TwostageError(f"there is no folder or file {root}. Check the path.")
    masks = {path for path in files if _MASK.search(path, len(path) - 40)}
    left_out += (LeftOut(path, "a mask, not an image to classify") for path in sorted(masks))
    if not (paths := sorted(files.keys() - masks)):
        why = f" ({left_out[0].name} is left out: {left_out[0].reason})" if left_out else ""
        raise TwostageError(
            f"there are no images in {', '.join(roots)}{why}. Name a folder of JPEG, PNG, TIFF, BMP or WebP files."
        )
    return Found(_ids(paths), paths, [files[path] for path in paths], left_out, sorted(tables))


def folder_splits(folders: list[Folders]) -> list[str]:
    """Return for each file "train", "validation" or "test" if it lies under such a folder, and otherwise a blank."""
    parts = {chain: next(filter(None, reversed(_parts(chain))), "") for chain in set(folders)}
    return [parts[chain] for chain in folders]


def folder_classes(folders: list[Folders]) -> list[str]:
    """Return the name of each file's class folder, or a blank. Say how the folders were read."""
    names = {}
    for chain in set(folders):
        root, *below = (
            "" if part or _CONTAINER.fullmatch(folded(name)) else name
            for name, part in zip(chain, _parts(chain), strict=True)
        )
        names[chain] = list(filter(None, below)) or [root]
    # A folder that holds all the others is a wrapper, as unzipping leaves one.
    while len({levels[0] for levels in names.values()} - {""}) == 1 and any(levels[1:] for levels in names.values()):
        names = {chain: levels[1:] or [""] for chain, levels in names.items()}
    classes = sorted({levels[0] for levels in names.values()} - {""})
    inner = Counter(name for _, name in {tuple(levels[:2]) for levels in names.values() if levels[1:]})
    at_two_depths = any(levels[1] in classes and levels[1] != levels[0] for levels in names.values() if levels[1:])
    if len(classes) > MAX_CLASSES or max(inner.values(), default=0) > 1 or at_two_depths:
        log.warning(
            f"It is unclear whether the folders {listing(classes, 4)} are classes, so the images are unlabelled. "
            "To label them, give --labels, or name the folders that directly hold the class folders."
        )
        return [""] * len(folders)
    if classes:
        pooled = " The folders inside them are pooled." if inner else ""
        log.info(f"Classes from folder names: {listing(classes)}.{pooled}")
    else:
        log.info("No label table and no class folders: the images are unlabelled.")
    return [names[chain][0] for chain in folders]


def _parts(chain: Folders) -> list[str]:
    """Return the part of a split that each folder names. `train_images` names one; a class `patch test` does not."""
    parts = []
    for depth, name in enumerate(chain, 1):
        words = re.findall(r"[^\W\d_]+", folded(name))
        named = {PART_NAMES[word] for word in words if word in PART_NAMES}
        rest = "_".join(word for word in words if word not in PART_NAMES)
        parts.append(named.pop() if len(named) == 1 and (depth < len(chain) or _CONTAINER.fullmatch(rest)) else "")
    return parts


def _ids(paths: list[str]) -> list[str]:
    """Return each file's stem or, where stems repeat, its path below the folder that holds all the files."""
    stems = [stem(path.rpartition(os.sep)[2]) for path in paths]
    counts = Counter(stems)
    start = os.path.commonprefix([paths[0], paths[-1]]).rfind(os.sep) + 1  # noqa: RUF071 (it copes with two drives)
    return [
        name if counts[name] == 1 else path[start:].replace(os.sep, "/")
        for name, path in zip(stems, paths, strict=True)
    ]


def _walk(
    root: str, top: Folders, visited: set[tuple[int, int]], left_out: list[LeftOut], tables: list[str]
) -> Iterator[tuple[str, Folders]]:
    """Yield the image files under a folder. Linked folders come last, so a folder is known by its real name."""
    pending = [(root, top)]
    while pending:
        folder, chain = pending.pop()
        try:
            status = os.stat(folder)
            if (status.st_dev, status.st_ino) in visited and status.st_ino:
                if folder != root:
                    left_out.append(LeftOut(folder, "a link to a folder that is read already"))
                continue
            visited.add((status.st_dev, status.st_ino))
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            left_out.append(LeftOut(folder, "a folder that cannot be read", error.strerror or ""))
            continue
        for entry in entries:
            suffix = entry.name.rpartition(".")[2].lower()
            linked = entry.is_symlink()
            is_folder = os.path.isdir(entry) if linked else entry.is_dir()
            if not is_folder and suffix not in IMAGE_SUFFIXES:
                if suffix in UNSUPPORTED_SUFFIXES:
                    left_out.append(LeftOut(entry.path, "a format that must first be converted to JPEG or PNG"))
                elif suffix in TABLE_SUFFIXES and not entry.name.startswith((".", "~$")) and os.path.isfile(entry):
                    tables.append(entry.path)
            elif entry.name.startswith(_SYSTEM):
                left_out.append(LeftOut(entry.path, "a hidden or system file or folder"))
            elif is_folder:
                pending.insert(0 if linked else len(pending), (entry.path, (*chain, entry.name)))
            elif linked or entry.is_file():
                yield entry.path, chain
