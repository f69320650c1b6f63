"""No command destroys, by default, what it did not write or what took minutes to make."""

import shutil
from pathlib import Path

import pytest

import twostage
from twostage import TwostageError
from twostage._runtime.files import locked, replacing

QUICK = {"techniques": "none", "epochs": 1}


def files(folder):
    return {
        path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file() and ".fits" not in path.parts
    }


@pytest.fixture
def city(blobs):
    def make(name, seed):
        features, labels = blobs((40, 20), seed=seed)
        return twostage.import_features(features, labels=labels, output=f"{name}/features.h5", overwrite=True)

    return make


@pytest.mark.parametrize(("name", "options", "folder"), [("balance_all", QUICK, "reports"), ("train", {}, "models")])
def test_caches_of_one_name_keep_their_own_outputs(name, options, folder, city):
    run, paris, rome = getattr(twostage, name), city("paris", 0), city("rome", 1)
    run(paris, **options)
    before = files(folder)
    with pytest.raises(TwostageError, match=r"paris[/\\]features.h5, and not from rome[/\\]features.h5.*--overwrite"):
        run(rome, **options)
    assert files(folder) == before
    run(shutil.copy(paris, "features.h5"), **options)
    run(paris, **options)
    run(city("paris", 2), **options)
    assert files(folder) != before
    run(rome, overwrite=True, **options)


def test_a_users_own_files_are_kept(city):
    cache, methods = city("paris", 0), Path("paper/methods.md")
    methods.parent.mkdir()
    methods.write_text("Mine.")
    with pytest.raises(TwostageError, match=r"its methods\.md would be replaced"):
        twostage.balance_all(cache, output="paper", **QUICK)
    assert files("paper") == {methods: b"Mine."}
    twostage.balance_all(cache, output="paper", overwrite=True, **QUICK)
    for seed in (1, 2):
        methods.write_text(f"Edit {seed}.")
        twostage.balance_all(cache, output="paper", seed=seed, **QUICK)
        assert f"seed {seed}" in methods.read_text()
    assert {path.read_text() for path in Path("paper").rglob("*edited*")} == {"Edit 1.", "Edit 2."}


def test_a_full_disk_leaves_the_whole_old_report(city, command):
    resource = pytest.importorskip("resource")
    words = "balance-all", city("paris", 0), "--techniques", "none", "--epochs", "1"
    command(*words)
    before = files("reports")
    room = Path("reports/features/report.html").stat().st_size - 5000
    assert room > Path("reports/features/results.json").stat().st_size
    done = command(
        *words, "--seed", "1", status=2, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    )
    assert "cannot write" in done.stderr and files("reports") == before and not list(Path().rglob("*draft*"))


def test_a_lock_clears_only_the_drafts_of_its_own_output():
    # As writers on another host leave them: no process here has that number.
    own, other = Path(".a.h5.draft4194999.h5"), Path(".b.h5.draft4194999.h5")
    own.touch()
    other.touch()
    with replacing(Path("a.h5.bak")) as draft:
        draft.touch()
        with locked(Path("a.h5")):
            assert draft.exists() and other.exists() and not own.exists()
