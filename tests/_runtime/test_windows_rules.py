"""What Windows does differently, acted out on any system."""

import errno
import os
import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest

from twostage import TwostageError
from twostage._runtime import files, shell


@pytest.fixture
def held(monkeypatch):
    """By name, how many more times a file cannot be renamed or replaced."""
    refusals, replace = {}, Path.replace

    def refusing(source, target):
        if refusals.get(target.name):
            refusals[target.name] -= 1
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", refusing)
    monkeypatch.setattr(files, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(files, "time", SimpleNamespace(sleep=lambda seconds: None))
    return refusals


def write_both(text):
    with files.replacing_together(Path("results.json")) as drafts:
        for name in ("results.json", "table.csv"):
            (drafts / name).write_text(text)


def test_a_file_that_a_virus_scanner_holds_for_a_moment_is_replaced(held):
    held["a.txt"] = 2
    files.write_text(Path("a.txt"), "new")
    assert Path("a.txt").read_text() == "new"


def test_a_table_that_is_open_in_excel_is_named_and_nothing_is_replaced(held):
    write_both("old")
    held["table.csv"] = 99
    with pytest.raises(TwostageError, match=r"table\.csv is open in another program.*Close it"):
        write_both("new")
    assert [path.read_text() for path in Path().iterdir()] == ["old", "old"]


def test_a_path_that_is_too_long_is_not_blamed_on_the_disk(held):
    assert "too long" in files.way_out(FileNotFoundError(errno.ENOENT, "No such file", "folder/" * 40))
    with pytest.raises(TwostageError, match="too long"):
        files.write_text(Path("n" * 250), "")


@pytest.mark.parametrize(
    ("name", "allowed"),
    [("timm:a/b", "timm-a-b"), ('a<>"\\|?*b', "a-------b"), ("v2.", "v2-"), ("AUX", "_AUX"), ("conv.é", "conv.é")],
)
def test_names_lose_what_windows_reserves(name, allowed, held):
    assert files.as_file_name(name) == allowed


def test_printed_commands_use_the_quotes_that_cmd_knows(monkeypatch):
    words = ["train", r"C:\Users\José\a.h5", "my data\\", "a&b", "it's", 'a "b"', "none,ros", ""]
    assert os.name == "nt" or shell.quoted(*words) == shlex.join(words)
    monkeypatch.setattr(shell, "sys", SimpleNamespace(platform="win32"))
    line = shell.quoted(*words)
    assert line == r'''train "C:\Users\José\a.h5" "my data\\" "a&b" "it's" "a \"b\"" none,ros ""'''
    assert shlex.split(line) == words
