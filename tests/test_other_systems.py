"""The main commands under Windows's rules: no open file is renamed or deleted, and text is not UTF-8 by default."""

import os
import shutil
from pathlib import Path

import pytest

# As sitecustomize, this also holds in the process that converts a network.
RULES = """
import os, sys, warnings
import psutil

warnings.filterwarnings("error", category=EncodingWarning, module="twostage")

def refuse_open_files(event, arguments):
    if event not in ("os.rename", "os.remove", "shutil.rmtree"):
        return
    for name in arguments[: 1 + (event == "os.rename")]:
        path = os.path.realpath(os.fsdecode(name))
        if path.startswith(os.getcwd()) and not path.endswith(".lock"):
            process = psutil.Process()
            for held in (*process.open_files(), *getattr(process, "memory_maps", list)()):
                if (held.path + os.sep).startswith(path + os.sep):
                    print(event, "of the open file", held.path, file=sys.stderr, flush=True)
                    os._exit(32)

sys.addaudithook(refuse_open_files)
"""
HOME = Path("José 皮膚")


@pytest.fixture
def under_the_rules(command, tmp_path):
    Path("sitecustomize.py").write_text(RULES)
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")])),
        "PYTHONWARNDEFAULTENCODING": "1",
        "PYTHONIOENCODING": "cp1252",
        "TWOSTAGE_CACHE_DIR": str(tmp_path / HOME / "converted"),
    }
    return lambda *words, **options: command(*words, env=environment, encoding="latin-1", **options)


def test_the_rules_catch_an_open_file(under_the_rules):
    done = under_the_rules(before="import os; file = open('a', 'wb'); os.rename('a', 'b')", status=32)
    assert "open file" in done.stderr


def test_from_images_to_predictions_in_a_home_with_accents(under_the_rules, lesions):
    for row, image in enumerate(sorted(lesions[0].iterdir())[:24]):
        (folder := HOME / "images" / ("bénin", "黒色腫")[row % 2]).mkdir(parents=True, exist_ok=True)
        shutil.copy(image, folder / f"é{row}.jpg")
    cache, model, report = HOME / "é.h5", HOME / "é.model", HOME / "report"
    assert "Converting" in under_the_rules("embed", HOME / "images", "-o", cache, "--engine", "litert").stderr
    sweep = "balance-all", cache, "--techniques", "none", "--epochs", "1", "--folds", "2", "--jobs", "1", "-o", report
    under_the_rules(*sweep)
    under_the_rules(*sweep, "--seed", "1", "--overwrite")
    under_the_rules("train", cache, "--from", report, "-o", model)
    under_the_rules("predict", model, cache, "-o", HOME / "é.csv")
    printed = under_the_rules("predict", model, cache).stdout
    assert printed.encode("latin-1") == (HOME / "é.csv").read_bytes()
    for written in (report / "report.html", report / "table.csv", HOME / "é.csv"):
        assert "黒色腫" in written.read_text(encoding="utf-8")
    # LiteRT holds no file, so this one can go while it runs.
    [network] = (HOME / "converted").glob("*.tflite")
    code = f"import pathlib, twostage.backbones.litert as l; p = pathlib.Path({str(network)!a}); n = l.LiteRT(p)"
    under_the_rules("--version", before=f"{code}; p.unlink()")
