"""Whether a column holds ids that images share, judged by its name and its values."""

import re
from collections import Counter
from collections.abc import Iterable
from enum import Enum, auto
from itertools import groupby
from typing import NamedTuple

from twostage._runtime.arrays import Strings
from twostage.data import columns
from twostage.data.names import column_key, folded, group_keys, is_flag
from twostage.data.records import PART_NAMES


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


PEOPLE = _set("patient subject participant person individual volunteer mrn paciente paziente patienten")
"""The kinds of id that name a person."""

CASES = _set("case record accession family household contributor")
"""Kinds of id that are seldom anything else."""

_OCCASIONS = _set("visit encounter session exam examination biopsy specimen")
"""Kinds of id whose column may as well say which occasion it was: the first, a follow-up, a punch biopsy."""

_SHORT_FORMS = {"pat": "patient", "pt": "patient", "subj": "subject", "mole": "lesion"}
_KNOWN = PEOPLE | CASES | _OCCASIONS | {"lesion", "group"}
_MARKS = _set("id ids uid uuid guid identifier no nr num number nummer numero code key ref hash pseudonym")
_COUNTS = _set("n no nr num number")
_FILLERS = _set("anon anonymised anonymized hashed unique x y")
_GLUED = re.compile(rf"({'|'.join([*_KNOWN, *_SHORT_FORMS])}|sample|study|image|user)({'|'.join(_MARKS)})|(id)(\w+)")
_OTHER_IDS = re.compile(
    r"(source|src|orig|original|parent|base)(image|img|file|photo|picture)(id|name|path)?|parent|pid|sample|subj"
    r"|(sur|last|full)?name|hospitalnumber"
)
_PHOTO_COUNTER = re.compile(r"(image|img|photo|picture|frame|shot)(no|nr|num|number)")

_DESCRIBING = _set(
    # The diagnosis and the person.
    "class label target category dx diagnosis diagnostic disease condition icd snomed tnm clark breslow "
    "grade stage type subtype status "
    "age sex gender race ethnicity skin tone fitzpatrick fst phototype site location localization localisation region "
    "body part area anatomy anatom color colour risk treatment therapy blood history "
    # Where and how the image was made.
    "source dataset database collection cohort hospital clinic center centre institution institute facility ward "
    "department lab country city state zip postal postcode camera device scanner dermatoscope dermoscope model "
    "modality view magnification iso attribution license licence copyright doctor physician clinician dermatologist "
    "pathologist provider photographer operator rater reader annotator reviewer project version "
    # Splits, times and measurements.
    "fold split set subset partition tfrecord date time timestamp year month week day birth dob width height size "
    "pixel px mm cm byte resolution diameter length thickness weight score count total note comment"
)
"""Words for what describes an image or its source. Images that share such a value need not stay together."""

_SOURCE_IF_FEW = _set("study trial batch name hospital")
_CODE = re.compile(r"[^\W\d_]{1,12}[-_ #/]?\d+([-_/]?[a-z]?\d+)*|\d+([-_]\d+)+|(?=.*\d)(?=.*[a-z])[\da-z-]{6,}")
_DATE = re.compile(r"(19|20)\d\d([-_/]?[01]\d([-_/]?[0-3]\d)?)?|\d\d?[-_/](\d\d?|[a-z]{3})[-_/]\d\d(\d\d)?")
_RANGE = re.compile(r"\d{1,3}-\d{1,3}[a-z]*")
_FEW = 5
USUAL_SIZE = 20
"""The most images that share an id on average, unless there are many ids."""


class Verdict(Enum):
    USE = auto()
    ASK = auto()
    IGNORE = auto()


class Heading(NamedTuple):
    """What a column's name says."""

    kind: str
    """What it would identify. `Case ID`, `case_no` and `rcm_case_id` are all of the kind "case"."""
    is_id: bool
    describes: bool


def read_heading(name: str) -> Heading:
    """Return what the name of a column says of it."""
    if columns.is_settled(name):
        return Heading(name, is_id=False, describes=True)
    key, all_words = column_key(name), _words(name)
    words = [word for word in all_words if word not in _FILLERS and not word.isdigit()]
    nouns = [word for word in words if word not in _MARKS]
    marked = bool(words) and (words[-1] in _MARKS or "id" in words)
    if kind := _known_kind(nouns, marked=marked, alone=len(all_words) == 1):
        return Heading(kind, is_id=True, describes=False)
    kind = " ".join(nouns) or key or "unnamed"
    if _OTHER_IDS.fullmatch(key):
        return Heading(kind, is_id=True, describes=False)
    is_set = kind.endswith(("group", "groups", "cluster"))
    # The last noun says what an id is of: "hospital_visit_id" is no hospital. But "age_group" is an age.
    telling = nouns[-1:] if marked and not is_set else nouns
    describes = (
        any(word in _DESCRIBING or word.removesuffix("s") in _DESCRIBING for word in telling)
        or any(role.fullmatch(key) for role in (columns.LABEL, columns.DESCRIPTIVE, _PHOTO_COUNTER))
        or (len(words) > 1 and words[0] in _COUNTS and not marked and kind not in PEOPLE)
    )
    return Heading(kind, (marked or is_set or kind in PEOPLE) and not describes, describes)


def _known_kind(nouns: list[str], *, marked: bool, alone: bool) -> str:
    """Return the usual kind of id that a heading's nouns name, or a blank. `marked` says that "id" or "no" is there."""
    head = nouns[-1] if nouns else ""
    if nouns[-2:] == ["medical", "record"] or head == "mrn":
        return "mrn"
    if len(nouns) == 2 and nouns[0] in {"index": _KNOWN, "idx": _KNOWN, "name": PEOPLE}.get(head, ()):
        return nouns[0]
    head = _SHORT_FORMS.get(head, head) if marked else head
    is_category = head == "group" and not _DESCRIBING.isdisjoint(nouns)
    return head if head in _KNOWN and (marked or alone) and not is_category else ""


def field_of(name: str) -> str:
    """Return the field of a Dataset that an id column fills: "patients", "lesions" or "links"."""
    heading = read_heading(name)
    if heading.is_id and heading.kind in PEOPLE:
        return "patients"
    return "lesions" if heading.is_id and heading.kind == "lesion" else "links"


def preferred_first(names: Iterable[str]) -> list[str]:
    """Return column names with `patient_id` before `subject_id` and `patient`, and otherwise in the same order."""
    return sorted(names, key=lambda name: (not column_key(name).endswith("id"), "patient" not in column_key(name)))


def judge(name: str, values: Strings) -> Verdict:
    """Decide whether images that share a value of this column must stay together. It has one row per image."""
    heading = read_heading(name)
    if heading.describes:
        return Verdict.IGNORE
    if field_of(name) != "links":
        return Verdict.USE
    if not heading.is_id and not _may_be_codes(values):
        return Verdict.IGNORE
    keys = [key for key in group_keys(values) if key]
    counts = Counter(keys)
    if len(counts) < 2 or all(is_flag(key) or key in PART_NAMES for key in counts):
        return Verdict.IGNORE
    if not heading.is_id:
        return Verdict.ASK if _look_like_ids(keys, counts) else Verdict.IGNORE
    if len(counts) == len(keys):
        # A case that occurs once here may recur in the test set. A row number would, too, but by accident.
        return Verdict.USE if heading.kind in _KNOWN and not _counts_up(counts) else Verdict.IGNORE
    return _judge_repeating(heading.kind, counts)


def restarts_within(values: Strings, owners: Strings) -> bool:
    """Tell whether the values count from the start for most owners, as the visits of each patient do."""
    pairs = {pair for pair in zip(group_keys(values), group_keys(owners), strict=True) if all(pair)}
    starters = {owner for value, owner in pairs if re.fullmatch(r"\D*0*[01]|a", value)}
    everyone = {owner for _, owner in pairs}
    # Case 1 may have each of the lesions 1, 2 and 3, but there are more cases than lesion numbers.
    return len(starters) > max(2, len(everyone) / 2) and len({value for value, _ in pairs}) < len(everyone)


def looks_merged(values: Strings) -> bool:
    """Tell whether each id stands once with blanks below it, which is how merged cells are saved as CSV."""
    filled = values != ""
    count = int(filled.sum())
    return bool(count > 2 and filled[0] and 2 * (filled[:-1] & ~filled[1:]).sum() > count == len(set(values[filled])))


def _words(name: str) -> list[str]:
    words: list[str] = []
    for word in re.findall(r"[^\W\d_]+|\d+", folded(re.sub(r"(?<=[^\WA-Z])(?=[A-Z])", " ", name)).replace("#", " no ")):
        glued = _GLUED.fullmatch(word)
        words += filter(None, glued.groups()) if glued and (glued[1] or glued[4] in _KNOWN) else [word]
    return words


def _judge_repeating(kind: str, counts: Counter[str]) -> Verdict:
    """Judge a column that is named like an id. A few large groups are more likely to be categories."""
    small = counts.total() <= USUAL_SIZE * len(counts)
    are_words = all(len(key) > 2 and not any(map(str.isdigit, key)) for key in counts)
    if are_words and (len(counts) <= 3 or kind in _OCCASIONS):
        return Verdict.IGNORE
    if not are_words and (kind in CASES or (kind == "group" and len(counts) > 3)):
        return Verdict.USE if small or len(counts) >= 2 * _FEW else Verdict.ASK
    if small and len(counts) >= _FEW:
        return Verdict.USE
    is_category = kind in _SOURCE_IF_FEW or kind.endswith(" group") or (kind in _OCCASIONS and _counts_up(counts))
    return Verdict.IGNORE if is_category and len(counts) < 2 * _FEW else Verdict.ASK


def _may_be_codes(values: Strings) -> bool:
    """Rule out measurements and words by a sample, which spares a pass over most columns of a large table."""
    known = values[values != ""]
    sample = set(group_keys(known[:: len(known) // 200 + 1])) - {""}
    codes = [key for key in sample if key.isdecimal() or _CODE.fullmatch(key)]
    return sum(not _RANGE.fullmatch(key) for key in codes) > 0.8 * len(sample)


def _look_like_ids(keys: list[str], counts: Counter[str]) -> bool:
    """Tell whether codes or whole numbers repeat as ids do, and not as categories, dates or measurements."""
    if not _FEW <= len(counts) < len(keys) or (len(keys) > USUAL_SIZE * len(counts) and len(counts) < 10 * _FEW):
        return False
    if all(map(_DATE.fullmatch, counts)):
        return False
    if not all(map(str.isdecimal, counts)):
        return True
    in_runs = sum(1 for _ in groupby(keys)) == len(counts)
    often = len(counts) <= 0.9 * len(keys)
    long = min(map(len, counts)) >= 4 and len(set(map(len, counts))) == 1
    many = len(counts) > 256 and _counts_up(counts)
    return often and (long or many or (in_runs and len(counts) > _FEW))


def _counts_up(counts: Counter[str]) -> bool:
    return any(all(str(start + step) in counts for step in range(len(counts))) for start in (0, 1))
