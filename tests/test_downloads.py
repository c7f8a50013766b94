"""Downloads from a mock hub on loopback. The hub client retries slowly, so all the faults run at once."""

import hashlib
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.tiny import python

COMMIT = "a" * 40
FAULTS = {
    "refused": ("ConnectError", "Check the connection"),
    403: ("HTTP 403", "HF_TOKEN"),
    429: ("HTTP 429", "wait a few minutes"),
    500: ("HTTP 500", "Try again later"),
    "cut": ("RemoteProtocolError", "try again"),
    "cut late": ("cut the file short", "try again"),
    "stalled": ("timed out", "try again"),
    "wrong bytes": ("is damaged", "discarded"),
    "pickled": ("has no model.safetensors", "pickle"),
}


class Hub(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_HEAD(self):
        self.server.requests += 1
        name, fault = self.path.rpartition("/")[2], self.server.fault
        path = self.server.folder / name
        missing = not path.is_file() or (fault == "pickled" and name.startswith("model"))
        body = (
            b""
            if missing
            else path.read_bytes() * (4 if fault == "cut late" and name.startswith("model") else 1)
        )
        status = fault if isinstance(fault, int) else 404 if missing else 200
        self.send_response(status)
        headers = {
            "X-Repo-Commit": COMMIT,
            "ETag": f'"{hashlib.sha256(body).hexdigest()}"',
            "Content-Length": len(body) * (status == 200),
        }
        for key, value in (headers | ({"X-Error-Code": "EntryNotFound"} if status == 404 else {})).items():
            self.send_header(key, str(value))
        self.end_headers()
        return body * (status == 200)

    def do_GET(self):
        body = self.do_HEAD()
        fault = self.server.fault if self.path.endswith(".safetensors") else None
        with suppress(OSError):
            self.wfile.write(
                {
                    "cut": body[:999],
                    "cut late": body[:-9],
                    "stalled": body[:999],
                    "wrong bytes": body[:-1] + b"!",
                }.get(fault, body)
            )
        if fault == "stalled":
            self.server.finished.wait(30)


def download_twice(fault, folder, home):
    """Under the fault, from a healthy hub, and then from the cache."""
    with ExitStack() as stack:
        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Hub))
        server.folder, server.fault, server.requests, server.finished = folder, fault, 0, threading.Event()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        stack.callback(server.shutdown)
        stack.callback(server.finished.set)
        closed = stack.enter_context(socket.socket())
        closed.bind(("127.0.0.1", 0))

        def weights(port):
            env = {
                "HF_ENDPOINT": f"http://127.0.0.1:{port}",
                "HF_HOME": str(home),
                "HF_HUB_CACHE": str(home / "hub"),
                "NO_PROXY": "127.0.0.1",
            }
            env |= {
                "HF_HUB_DOWNLOAD_TIMEOUT": "2",
                "HF_HUB_ETAG_TIMEOUT": "20",
                "HF_HUB_OFFLINE": "0",
                "HF_TOKEN": "",
            }
            return python("-m", "gpt2np", "weights", "--model", "someone/tiny", env=env)

        failed = weights(closed.getsockname()[1] if fault == "refused" else server.server_port)
        left = [path.name for path in home.rglob("model.safetensors") if ".no_exist" not in path.parts]
        server.fault = None
        healthy = weights(server.server_port)
        server.requests = 0
        return failed, left, healthy, weights(server.server_port), server.requests


@pytest.fixture(scope="module")
def outcomes(tiny_folder, tmp_path_factory):
    with ThreadPoolExecutor(len(FAULTS)) as pool:
        return {
            fault: pool.submit(download_twice, fault, tiny_folder, tmp_path_factory.mktemp("hf"))
            for fault in FAULTS
        }


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_ends_with_its_cause_and_next_step_and_leaves_nothing_trusted(outcomes, tiny, fault):
    failed, left, healthy, cached, requests = outcomes[fault].result()
    assert failed.returncode == 2
    assert "Traceback" not in failed.stderr
    assert all(words in failed.stderr.rpartition("error: ")[2] for words in FAULTS[fault]), failed.stderr
    assert left == []
    assert COMMIT in healthy.stdout
    assert tiny.identity.sha256["model.safetensors"] in healthy.stdout
    assert (cached.stdout, requests) == (healthy.stdout, 0)
