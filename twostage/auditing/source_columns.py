"""Which metadata columns say where an image came from, and not what it shows."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from twostage._runtime.arrays import Ints, Strings
from twostage.data.names import folded, group_key, number
from twostage.data.records import PART_NAMES

# Each pattern is matched against whole words, of a name or of a value.
_INSTITUTION = r"hospital\w*|clinics?|clinica|klinik\w*|cent(er|re|ro)s?|institut\w*|universit\w*|facility|practice|lab"
_SOURCE = re.compile(
    rf"\b({_INSTITUTION}|\w*sources?\w*|src|data ?(set|base)\w*|origin|provenance|archive|collection|cohort|study"
    r"|batch|attribution|copyright|licen[cs]e|provider|contributor|country|city|photographer|operator|acquisition"
    r"|camera\w*|device\w*|scanner|derm(at)?oscope|manufacturer|vendor|modality|(image|dermoscopic|tile) ?type)\b"
)
_CONFIRMATION = r"\w*confirm\w*|\w*biops\w*|histo\w*|patho\w*|consensus|follow ?up|confocal|excision"
_CLINICAL = re.compile(
    # The patient.
    r"\b(age(approx|group|years)?|sex|gender|fitz\w*|fits\w*|fst|\w*skin\w*|phototype|race|ethnic\w*|background|history|hx|famil\w*"
    # The lesion.
    r"|anatom\w*|body\w*|lesion|tumou?r|symptom\w*|diam\w*|thick\w*|elevation|texture|colou?r|pigment\w*|stage|grade"
    # The diagnosis, and how it was reached.
    r"|\w*diagnos\w*|dx\w*|label\w*|class\w*|target|truth|categor\w*|disease|condition|partition|risk|management"
    rf"|{_CONFIRMATION}|malign\w*|benign\w*|mel|melano\w*|na?ev(us|i)|\w*carcinoma)\b"
)
_SITE = re.compile(r"\b(site|location|locali[sz]ation|region|area)s?\b")
_CLINICAL_VALUE = re.compile(
    r"\b(fe)?male\b|\b(wo)?m[ae]n\b|^[fmyn]$|^[iv]+$"
    r"|\b(head|neck|face|scalp|ear|nose|lip|torso|trunk|back|chest|abdomen|(fore)?arm|hand|leg|thigh|foot|feet|limb"
    r"|extremit\w*|acral|palm|sole|genital|oral|buttock)s?\b"
    r"|\b(yes|no|true|false|absent|present|a?typical|(ir)?regular|low|medium|high|mild|moderate|severe|positive"
    r"|negative|\w*keratosis)\b"
)
_SPLIT = re.compile(r"\b(split|k?fold)\b")
_MOST_VALUES = 30
_NEARLY_ALL = 0.98
_MOSTLY = 0.8


def _words(text: str) -> str:
    """Return `imageType_2` as `image type`."""
    return " ".join(re.findall(r"[^\W\d_]+", folded(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text))))


def _share(values: Counter[str], pattern: re.Pattern[str]) -> float:
    """Return the share of the rows, among the commonest values, whose value fits the pattern."""
    common = values.most_common(_MOST_VALUES)
    return sum(count for value, count in common if pattern.search(_words(value))) / sum(count for _, count in common)


def _settles(given: Iterable[object], other: Iterable[object]) -> bool:
    """Tell whether one column nearly always settles the value of another."""
    pairs = Counter(zip(given, other, strict=True))
    commonest = {key: count for (key, _), count in reversed(pairs.most_common())}
    return sum(commonest.values()) >= _NEARLY_ALL * pairs.total()


def _restates(keys: list[str], labels: Ints) -> bool:
    """Tell whether the values are a finer or a coarser diagnosis. A rare class weighs as much as a common one."""
    table = np.zeros((len(set(keys)), labels.max() + 1))
    np.add.at(table, (np.unique(keys, return_inverse=True)[1], labels), 1 / np.bincount(labels)[labels])
    return bool(max(table.max(axis=0).sum(), table.max(axis=1).sum()) >= _NEARLY_ALL * table.sum())


def is_source(name: str, column: Strings, labels: Ints, groups: Ints, classes: Sequence[str]) -> bool:
    """Tell whether a column is a source, by its name or else by its shape. docs/evaluation.md gives the rules."""
    words = _words(name)
    if _CLINICAL.search(words) or _SPLIT.search(words):
        return False
    key_of = {value: group_key(value) for value in set(column)}
    keys = [key_of[value] for value in column]
    values = Counter(filter(None, keys))
    if values.keys() <= {*PART_NAMES, *map(group_key, classes)}:
        return False
    if _share(values, re.compile(rf"\b({_INSTITUTION})\b")) > 0.5:
        return True
    is_clinical = max(_share(values, _CLINICAL_VALUE), _share(values, _CLINICAL)) > 0.25
    if _SITE.search(words):
        # A bare "site" is on the body. A "study site" is not, unless its values say so.
        return bool(_SOURCE.search(words)) and not is_clinical
    if _SOURCE.search(words):
        return _share(values, re.compile(rf"\b({_CONFIRMATION})\b")) <= 0.5
    return (
        not is_clinical
        and len(values) <= _MOST_VALUES
        and values.total() >= _MOSTLY * len(keys)
        and all(number(value) is None for value in values)
        and _settles(groups.tolist(), keys)
        and not _restates(keys, labels)
    )
