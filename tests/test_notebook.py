"""The notebook for Colab. Its cells are plain Python, so they run here without Jupyter."""

import json
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

import twostage
from twostage.cli import main

ROOT = Path(__file__).parents[1]
NOTEBOOK = json.loads((ROOT / "notebooks/colab.ipynb").read_text(encoding="utf-8"))
CELLS = [cell for cell in NOTEBOOK["cells"] if cell["cell_type"] == "code"]
SETTINGS, INSTALL, *STEPS = ("".join(cell["source"]) for cell in CELLS)


def test_it_is_stored_without_outputs():
    assert not any(cell["outputs"] or cell["execution_count"] for cell in CELLS)


def test_it_runs_on_the_demos_images():
    names = {}
    for cell in (SETTINGS, INSTALL, *STEPS):
        exec(cell, names)
    assert twostage.read_results("reports/demo").best in names["Report"]()._repr_html_()
    assert twostage.info("models/demo.model")["classes"] == ["even", "ragged", "veiled"]
    with pytest.raises(RuntimeError, match="failed"):
        names["twostage"]("info", "nowhere.h5")


def test_ones_own_images_and_fine_tuning_give_valid_commands(lesions):
    names, parsed = {}, {}

    def parse(name, *words):
        parsed[name] = main.commands[name].make_context(name, list(words)).params

    exec(SETTINGS + "\n" + INSTALL, names)
    names |= {"IMAGES": str(lesions[0]), "LABELS": str(lesions[1]), "FINETUNE": True, "twostage": parse}
    for cell in STEPS:
        exec(cell, names)
    assert list(parsed) == ["embed", "balance-all", "train", "finetune"] and not Path("demo").exists()
    assert Path(*parsed["finetune"]["labels"]) == lesions[1]


def test_it_installs_the_uploaded_wheel_and_never_a_name(monkeypatch):
    started, start, harmless = [], subprocess.Popen, [sys.executable, "-V"]
    monkeypatch.setattr(metadata, "distributions", lambda name: [])
    monkeypatch.setattr(subprocess, "Popen", lambda line, **how: started.append(line) or start(harmless, **how))
    with pytest.raises(FileNotFoundError, match="Upload"):
        exec(INSTALL, {})
    Path("twostage-1-py3-none-any.whl").touch()
    exec(INSTALL, names := {})
    names["twostage"]("info")
    *_, making, installing, running = started
    assert (ROOT / ".python-version").read_text().strip() in making and running[0].startswith(making[-1])
    assert installing[-2] == running[0] and installing[-1].removesuffix("[gpu]") == "twostage-1-py3-none-any.whl"
