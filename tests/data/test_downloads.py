import hashlib
import io
import shlex
import threading
import zipfile
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from twostage.data import downloads
from twostage.data.dataset import load_dataset
from twostage.data.downloads import Part, Remote, Source, download
from twostage.errors import TwostageError
from twostage.version import VERSION

TABLE = b"a,mel\nb,nv\n"


def zipped(*names):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name in names:
            archive.writestr(name, "picture")
    return content.getvalue()


@pytest.fixture
def server(monkeypatch):
    """A publisher on loopback, whose dataset `tiny` is the only one known. It cuts its first `cuts` archives short."""
    state = SimpleNamespace(files={"/p.zip": zipped("p/a.jpg", "p/b.jpg"), "/t.csv": TABLE}, cuts=0, hits=Counter())
    state.agents = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.hits[self.path] += 1
            state.agents.append(self.headers["User-Agent"])
            if self.path == "/moved.zip":
                self.send_response(303)
                self.send_header("Location", "/p.zip")
                self.end_headers()
                return
            if (body := state.files[self.path]) is None:
                self.send_error(404)
                return
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:50] if state.hits["/p.zip"] <= state.cuts else body)

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        base = f"http://127.0.0.1:{http.server_port}"
        labels = Remote("t.csv", f"{base}/t.csv", f"md5:{hashlib.md5(TABLE).hexdigest()}")
        part = Part("tiny", (Remote("p.zip", f"{base}/moved.zip"),), labels)
        source = Source(title="Tiny", page=base, licence="CC0", credit="A. Nobody", parts=(part,))
        monkeypatch.setattr(downloads, "SOURCES", {"tiny": source})
        monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: None))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield state
        http.shutdown()


def files(folder):
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file() and p.suffix != ".lock")


def test_the_printed_command_names_a_dataset_that_loads(server, tmp_path, notices):
    folder = tmp_path / "my data"
    [command] = download("tiny", folder)
    words = shlex.split(command)
    assert words == ["twostage", "embed", str(folder / "p"), "--labels", str(folder / "t.csv"), "-o", "cache/tiny.h5"]
    assert load_dataset([words[2]], labels=words[4]).classes == ("mel", "nv")
    assert "Licence: CC0\nCredit: A. Nobody" in notices.text
    (folder / "p.zip").unlink()
    assert download("tiny", folder) == [command]
    assert server.hits == {"/moved.zip": 1, "/p.zip": 1, "/t.csv": 1}


def test_a_cut_connection_is_tried_again(server, tmp_path):
    server.cuts = 2
    download("tiny", tmp_path)
    assert server.hits["/p.zip"] == 3
    assert files(tmp_path) == ["p.zip", "p/a.jpg", "p/b.jpg", "t.csv"]


def test_every_request_names_twostage_also_when_redirected_or_tried_again(server, tmp_path):
    server.cuts = 1
    download("tiny", tmp_path)
    assert server.agents == [f"twostage/{VERSION}"] * 5


def test_a_download_that_keeps_failing_leaves_no_part_and_a_rerun_finishes(server, tmp_path):
    server.cuts = downloads.RETRIES + 1
    with pytest.raises(TwostageError, match=r"cannot download .*moved\.zip"):
        download("tiny", tmp_path)
    assert files(tmp_path) == ["t.csv"]
    download("tiny", tmp_path)
    assert "p/a.jpg" in files(tmp_path)


@pytest.mark.parametrize(
    ("name", "body", "message"),
    [
        ("/t.csv", b"a,nv\n", "MD5"),
        ("/t.csv", b"<html>Sign in</html>", "something else"),
        ("/p.zip", b"<html>Sign in</html>", "something else"),
        ("/p.zip", None, "404"),
        ("/p.zip", zipped("a.jpg").replace(b"picture", b"pixture"), "CRC"),
        ("/p.zip", zipped("a.jpg", "../../out.jpg"), "outside"),
        ("/p.zip", zipped("a.jpg", "..\\out.jpg"), "outside"),
    ],
    ids=range(7),
)
def test_wrong_content_is_refused_and_nothing_is_unpacked(server, tmp_path, name, body, message):
    server.files[name] = body
    with pytest.raises(TwostageError, match=message):
        download("tiny", tmp_path / "data")
    assert not list(tmp_path.rglob("*.jpg"))


def test_an_unknown_dataset_lists_the_known_ones(tmp_path):
    with pytest.raises(TwostageError, match="isic2016, isic2019, ham10000"):
        download("isic1999", tmp_path)
