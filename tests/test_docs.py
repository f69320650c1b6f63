"""The demo, and then every example of the manual that needs no outside data."""

import doctest
import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import twostage
from twostage.backbones.presets import PRESETS
from twostage.formats.cache import Cache
from twostage.formats.model import Model
from twostage.inference.explain import Explained
from twostage.inference.predict import Predicted
from twostage.sampling.techniques import TECHNIQUES

DOCS = Path(__file__).parents[1] / "docs"


def test_balancing_matters_in_the_demo_and_the_examples_run(command):
    assert "synthetic" in command("demo").stdout
    results = twostage.read_results("reports/demo")
    assert results.best in results.data["beats"]["none"]
    examples = [
        found
        for page in sorted(DOCS.glob("*.md"))
        for found in re.findall(r"```(\w+) example\n(.*?)```", page.read_text(), re.S)
    ]
    assert len(examples) >= 10
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, code in examples:
        runner = {"sh": [shutil.which("bash"), "-e"], "python": [sys.executable]}[language]
        done = subprocess.run([*runner, "-c", code], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, code + done.stderr
    public = [getattr(twostage, name) for name in twostage.__all__ if name != "__version__"]
    for item in (*public, Cache, Model, Predicted, Explained):
        test = doctest.DocTestParser().get_doctest(item.__doc__, {"twostage": twostage, "np": np}, item.__name__, "", 0)
        assert test.examples and not doctest.DocTestRunner().run(test).failed, item.__name__


@pytest.mark.parametrize("name", [name for name in twostage.__all__ if inspect.isfunction(getattr(twostage, name))])
def test_a_public_function_documents_its_parameters_and_result(name):
    function = getattr(twostage, name)
    parameters, _, rest = inspect.getdoc(function).partition("Parameters\n----------\n")[2].partition("Returns\n")
    documented = [word for line in re.findall(r"(?m)^\w[\w, ]*", parameters) for word in re.findall(r"\w+", line)]
    assert sorted(documented) == sorted(inspect.signature(function).parameters) and "Examples" in rest


def test_the_manual_lists_every_technique_and_backbone():
    page = (DOCS / "techniques.md").read_text()
    for technique in TECHNIQUES:
        options = ", ".join(f"`{option}`" for option in technique.options)
        assert (
            " ".join(f"| `{technique.name}` {'•' * technique.in_study} | {technique.family} | {options} |".split())
            in page
        )
    page = (DOCS / "backbones.md").read_text()
    assert all(re.search(rf"\| `{name}`[^|]*\| {preset.width:,} \|", page) for name, preset in PRESETS.items())
