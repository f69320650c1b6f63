"""Reading classes, splits and ids from the folders that images lie in."""

import logging
import re
from collections import Counter
from collections.abc import Iterator

from twostage.data.columns import listing
from twostage.data.folders import Folders
from twostage.data.id_columns import CASES, PEOPLE, USUAL_SIZE
from twostage.data.labels import MAX_CLASSES
from twostage.data.names import folded
from twostage.data.records import PART_NAMES

_GENERIC = r"(images?|imgs?|photos?|pictures?|data|set|dir|input|output|files|jpe?g|png|raw|\W|_)"
_CONTAINER = re.compile(rf"{_GENERIC}*|(isic|isbi|ham10000).*|(.*[\W_])?(part|batch|chunk|shard|fold|images)[\W_]*\d+")
_DIAGNOSIS = re.compile(
    r"(.*[\W_])?(mel|nv|bcc|scc|ak|akiec|ack|bkl|df|vasc|nev|sek|sk)([\W_].*)?"
    r"|.*(melanoma|na?ev[iu]|benign|malignant|carcinoma|kerato|cancer|fibroma|vascular|eczema|psoriasis|healthy).*"
)
_ID_NAME = re.compile(rf"({'|'.join([*PEOPLE, *CASES, 'lesion'])})[\W_]*(id|no)?[\W_]*\d.*")
_FEWEST_IDS = 5
_MOST_UNDER_A_NAME = 6
"""A folder without a number in its name is a person's only if such folders hold this few images on average."""


def folder_splits(folders: list[Folders]) -> list[str]:
    """Return for each file "train", "validation" or "test" if it lies under such a folder, and otherwise a blank."""
    parts = {chain: next(filter(None, reversed(_parts(chain))), "") for chain in set(folders)}
    return [parts[chain] for chain in folders]


def folder_classes(folders: list[Folders]) -> tuple[list[str], tuple[int, str]]:
    """Return the name of each file's class folder, or a blank. Return also a log level, and how they were read."""
    chains = {chain: _telling_names(chain) for chain in set(folders)}
    if _are_named_classes(chains):
        names = {chain: list(filter(None, levels)) if levels[0] else [""] for chain, levels in chains.items()}
    else:
        names = {chain: list(filter(None, below)) or [root] for chain, (root, *below) in chains.items()}
        # A folder that holds all the others is a wrapper, as unzipping leaves one.
        while len({own[0] for own in names.values()} - {""}) == 1 and any(own[1:] for own in names.values()):
            names = {chain: levels[1:] or [""] for chain, levels in names.items()}
    classes = sorted({levels[0] for levels in names.values()} - {""})
    if len(classes) > MAX_CLASSES or (not _are_named_classes(chains) and _is_unclear(list(names.values()), classes)):
        return [""] * len(folders), (
            logging.WARNING,
            f"It is unclear whether the folders {listing(classes, 4)} are classes, so the images are unlabelled. "
            "To label them, give --labels, or name the class folders themselves.",
        )
    pooled = " The folders inside them are pooled." * any(levels[1:] for levels in names.values())
    remark = f"Classes from folder names: {listing(classes)}.{pooled}"
    unlabelled = "No label table and no class folders: the images are unlabelled."
    return [names[chain][0] for chain in folders], (logging.INFO, remark if classes else unlabelled)


def folder_ids(folders: list[Folders]) -> Iterator[list[str]]:
    """Yield an id or a blank for each file, for each level of folders that may hold a patient or lesion apiece."""
    chains = {chain: list(filter(None, _telling_names(chain)[1:])) for chain in set(folders)}
    for depth in range(max(map(len, chains.values()), default=0)):
        names = {chain: folded(levels[depth]) for chain, levels in chains.items() if levels[depth:]}
        paths = {chain: "/".join(chain[: chain.index(chains[chain][depth], 1) + 1]) for chain in names}
        distinct, count, images = set(names.values()), len(set(paths.values())), sum(map(names.__contains__, folders))
        are_named = 2 * sum(bool(_ID_NAME.fullmatch(name)) for name in distinct) > len(distinct)
        are_numbered = 2 * sum(any(map(str.isdigit, name)) for name in distinct) > len(distinct)
        most = USUAL_SIZE if are_numbered else _MOST_UNDER_A_NAME
        are_small = len(distinct) >= _FEWEST_IDS and count < images <= most * count and not _are_diagnoses(distinct)
        if are_named or are_small:
            # Where bare numbers start again in each class or split, mel/1 and nv/1 are two patients.
            ids = paths if 3 * len(distinct) < 2 * count and all(map(str.isdigit, distinct)) else names
            yield [ids.get(chain, "") for chain in folders]


def _telling_names(chain: Folders) -> list[str]:
    """Return the folders' names, with a blank for each that cannot be a class."""
    return [
        name if name in ("+", "-") or not (part or _CONTAINER.fullmatch(folded(name))) else ""
        for name, part in zip(chain, _parts(chain), strict=True)
    ]


def _are_diagnoses(names: set[str]) -> bool:
    return 2 * sum(bool(_DIAGNOSIS.fullmatch(folded(name))) for name in names) >= max(len(names), 1)


def _are_named_classes(chains: dict[Folders, list[str]]) -> bool:
    """Tell whether the folders that the user named are the classes.

    They are, but where one is a mere container, or where they hold the same diagnoses, as two clinics' folders do.
    """
    named = [levels for chain, levels in chains.items() if chain[0]]
    roots = {levels[0] for levels in named}
    if len(roots) < 2 or "" in roots:
        return False
    inner = Counter(name for _, name in {(levels[0], next(filter(None, levels[1:]), "")) for levels in named})
    recurring = {name for name, count in inner.items() if name and count > 1}
    return _are_diagnoses(roots) or not (_are_diagnoses(recurring) or recurring >= {"0", "1"})


def _is_unclear(names: list[list[str]], classes: list[str]) -> bool:
    """Tell whether the folders one level down could as well be the classes."""
    inner = Counter(name for _, name in {tuple(levels[:2]) for levels in names if levels[1:]})
    if any(levels[1] in classes and levels[1] != levels[0] for levels in names if levels[1:]):
        return True
    recurring = {name for name, count in inner.items() if count > 1}
    all_hold_images = {levels[0] for levels in names if not levels[1:]} >= set(classes)
    return bool(recurring) and (_are_diagnoses(recurring) or not (all_hold_images or _are_diagnoses(set(classes))))


def _parts(chain: Folders) -> list[str]:
    """Return the part of a split that each folder names. `train_images` names one; a class `patch test` does not."""
    parts = []
    for depth, name in enumerate(chain, 1):
        words = re.findall(r"[^\W\d_]+", folded(name))
        named = {PART_NAMES[word] for word in words if word in PART_NAMES}
        rest = "_".join(word for word in words if word not in PART_NAMES)
        parts.append(named.pop() if len(named) == 1 and (depth < len(chain) or _CONTAINER.fullmatch(rest)) else "")
    return parts
