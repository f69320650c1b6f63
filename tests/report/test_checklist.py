import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import twostage
from twostage.data.folders import find_images
from twostage.data.labelling import NO_IMAGE
from twostage.report.checklist import checklist


def flows(text):
    """Return each table of the flow, having checked that it adds up."""
    section = text.split("## ")[1]
    tables = [re.findall(r"\| (.+) \| ([\d,]+) \|", table) for table in section.split("| Step |")[1:]]
    found = [{step: int(count.replace(",", "")) for step, count in table} for table in tables]
    for flow in found:
        lost, used = ([n for step, n in flow.items() if step.startswith(start)] for start in ("Left out", "Of those"))
        assert flow["Found"] - sum(lost) == flow["Used"] == sum(used) and min(flow.values()) > 0
    return found


def count(flow, words):
    return sum(number for step, number in flow.items() if words in step)


def test_every_image_of_a_cache_and_of_its_test_set_is_accounted_for(tmp_path):
    features = np.random.default_rng(0).normal(size=(150, 8))
    labels = ["a"] * 60 + ["b"] * 30 + ["junk"] * 7 + [""] * 3 + ["a"] * 25 + ["b"] * 15 + ["new"] * 6 + [""] * 4
    features[100:102] = features[:2]
    for name, rows in (("train", slice(100)), ("test", slice(100, 150))):
        np.savez(name, features=features[rows], labels=labels[rows], ids=[f"i{row}" for row in range(150)][rows])
        twostage.import_features(f"{name}.npz", output=f"{name}.h5")
    results = twostage.balance_all("train.h5", test="test.h5", drop_class="junk", techniques="none", epochs=1, jobs=1)
    own, test = flows((results.folder / "checklist.md").read_text("utf-8"))
    steps = ("Found", "no label", "dropped", "with the test set", "for validation")
    assert [count(own, step) for step in steps] == [100, 3, 7, 2, 88]
    assert [count(test, step) for step in ("Found", "no label", "lacks", "as test")] == [50, 4, 6, 40]


@pytest.mark.parametrize("repeats", [1, 3])
def test_a_split_counts_each_image_once(sweep, repeats):
    results = sweep({"a": 140, "b": 60}, techniques="none", split="60/20/20", repeats=repeats)
    (flow,) = flows(checklist(results))
    validated, tested = (set(rows.ids) for rows in results.predictions["none"].values())
    assert flow["Found"] == 200 and count(flow, "for validation") == len(validated)
    assert count(flow, "only trained on") == 200 - len(validated | tested)


def test_table_rows_and_hidden_files_are_not_counted_as_images(eight, tmp_path):
    (folder := tmp_path / "images").mkdir()
    for name in ("a.png", "a_segmentation.png", ".a.png"):
        Image.new("RGB", (4, 4)).save(folder / name)
    (folder / "again").symlink_to(folder)
    left_out = [item._asdict() for item in find_images([folder]).left_out]
    left_out.append({"name": "b", "reason": NO_IMAGE, "detail": ""})
    assert len(left_out) == 4
    text = checklist(replace(eight, data=eight.data | {"left_out": left_out}))
    assert flows(text)[0]["Found"] == eight.data["protocol"]["images"] + 1 and f"{NO_IMAGE}: 1" in text


def test_it_gives_the_facts_of_the_recommended_technique(advised, eight, finetuned):
    known, for_authors = checklist(advised).split("## What only the authors")
    recall = advised["none"]["test"]["per_class"]["malignant"]["sensitivity"]
    assert re.search(rf"On test images, none had .* sensitivity {recall:.3f} \(", known)
    for fact in ("5-fold", "seed 0", "2 epochs", "More would help.", "By sex", "twostage balance-all"):
        assert fact in known
    assert "Ethics" in for_authors and "Ethics" not in known
    assert "no test set" in checklist(eight) and "All of it was trained." in checklist(finetuned)
