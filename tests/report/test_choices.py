"""The report of a sweep with several caches and heads."""

import csv
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import twostage
from twostage.heads.mlp import Mlp
from twostage.heads.table import HEADS
from twostage.report.svg import Axis

AWKWARD = "=<i>_50%"


class Frozen(Mlp):
    """A head that hardly learns."""

    name = "frozen"

    def fit(self, examples, recipe, seed):
        return super().fit(examples, recipe.changed(lr=1e-9), seed)


@pytest.fixture
def compared(blobs, monkeypatch):
    monkeypatch.setitem(HEADS, "frozen", Frozen())
    features, labels = blobs((400, 60), spread=1.2)
    caches = [
        twostage.import_features(own, labels=labels, ids=np.arange(460), name=name)
        for name, own in ((AWKWARD, features[:, :1]), ("whole", features))
    ]
    return twostage.balance_all(caches, heads="frozen,mlp", techniques="none,threshold,rus,ros,augment", folds=3)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows takes no < in a cache's name")
def test_long_rankings_are_shortened_and_no_candidate_is_lost(compared):
    assert compared.advice.startswith("Use the features of `whole`, the technique `threshold` and the head `mlp`.")
    assert [choice["kind"] for choice in compared.data["choices"]] == ["features", "technique", "head"]
    with Path(compared, "table.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len({(row["cache"], row["head"], row["balancing"]) for row in rows}) == len(compared.table()) == 20
    page, tex = (Path(compared, name).read_text() for name in ("report.html", "table.tex"))
    for entry in compared.techniques:
        score = f"{entry['validation']['balanced_accuracy']:.3f}" if entry["validation"] else "skipped"
        assert all(score in text for text in (page, tex, repr(compared)))
    assert len(re.findall(r"(?m)^\d+[*=]? ", repr(compared))) < 10 and repr(compared).count("--views 8") == 1
    assert set(re.findall('href="#([^"]+)"', page)) <= set(re.findall('id="([^"]+)"', page))
    assert "<i>" not in page and r"=\textless{}i\textgreater{}\_50\%" in tex and tex.isascii()
    assert "We compared 4 techniques" in Path(compared, "methods.md").read_text()
    assert Path(twostage.redraw(compared, output="again"), "report.html").read_text() == page


def test_long_names_of_caches_can_be_told_apart_in_a_figure():
    names = [f"isic2016-train-{backbone}-lesion, mlp" for backbone in ("dinov2-small", "dinov2-base", "mobilenetv2")]
    labels = Axis.rows(names).ticks.values()
    assert all(word in label for word, label in zip(("-sm", "-ba", "mobile"), labels, strict=True))
