import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

DOWNLOAD = "from twostage.backbones.weights import from_hub; print(from_hub('a/b', 'weights', None, '').read_text())"


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200)
        for name, value in {"X-Repo-Commit": "0" * 40, "ETag": '"1"', "Content-Length": "5"}.items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(b"bytes")


def test_weights_download_under_timeouts_that_mean_never(tmp_path):
    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        settings = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path), "NO_PROXY": "*"}
        settings |= {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "0"}
        settings |= dict.fromkeys(("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"), str(10**9))
        done = subprocess.run(
            [sys.executable, "-c", DOWNLOAD], env=os.environ | settings, capture_output=True, text=True
        )
        hub.shutdown()
    assert done.stdout == "bytes\n", done.stderr
