"""Downloads from a mock hub on loopback. The hub client retries slowly, so all the faults run at once."""

import hashlib
import json
import shutil
import socket
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import hf_xet
import pytest
from safetensors.numpy import load_file, save_file

import gpt2np
from gpt2np.checkpoint.files import PINNED_REVISION
from gpt2np.checkpoint.locate import locate
from tests.checkpoint import made_tokenizers as made
from tests.checkpoint.test_tokenizers import write
from tests.tiny import python, write_checkpoint

COMMIT = "a" * 40

FAULTS = {
    "refused": ("Connect", "Check the connection"),
    403: ("HTTP 403", "HF_TOKEN", "HF_ENDPOINT is set"),
    "gated": ("is gated", "Accept its terms"),
    429: ("HTTP 429", "wait a few minutes"),
    500: ("HTTP 500", "Try again later"),
    "cut": ("RemoteProtocolError", "try again"),
    "cut late": ("cut the file short", "try again"),
    "stalled": ("timed out", "try again"),
    "wrong bytes": ("is damaged", "discarded"),
    "pickled": ("has no model.safetensors", "@refs/pr/N", "pickle"),
}


class Hub(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_HEAD(self):
        self.server.requests += 1
        self.server.asked.add(self.path.rpartition("/")[2])
        name, fault = self.path.rpartition("/")[2], self.server.fault
        path = self.server.folder / name
        missing = not path.is_file() or (fault == "pickled" and name.startswith("model"))
        body = (
            b""
            if missing
            else path.read_bytes() * (4 if fault == "cut late" and name.startswith("model") else 1)
        )
        status = fault if isinstance(fault, int) else 404 if missing else 200
        if fault == "gated":
            status = 403
        if refused := bool(self.server.refusals[self.command, name]):
            self.server.refusals[self.command, name] -= 1
            status = 404
        etag = hashlib.sha256(body).hexdigest()
        if fault == "newer hashes" and name.startswith("model"):
            etag = hf_xet.hash_files([str(path)])[0].hash
        elif fault == "newer hashes":
            etag = hashlib.sha256(b"blob %d\0" % len(body) + body).hexdigest()
        self.send_response(status)
        headers = {
            "X-Repo-Commit": COMMIT,
            "ETag": f'"{etag}"',
            "Content-Length": len(body) * (status == 200),
        }
        if fault == "gated":
            headers["X-Error-Code"] = "GatedRepo"
        elif status == 404 and (fault == "newer hashes" or (refused and self.command == "HEAD")):
            del headers["X-Repo-Commit"]  # a terse answer, as mirrors and proxies give
        elif status == 404:
            headers["X-Error-Code"] = "EntryNotFound"
        for key, value in headers.items():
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


@contextmanager
def serving(folder, fault):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.fault, server.requests, server.finished = folder, fault, 0, threading.Event()
        server.asked = set()
        server.refusals = Counter()  # how many 404s are still to come, by method and file
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.finished.set()
            server.shutdown()


def fetch(home, port, model="someone/tiny", offline="0", command=("weights",)):
    env = {
        "HF_ENDPOINT": f"http://127.0.0.1:{port}",
        "HF_HOME": str(home),
        "HF_HUB_CACHE": str(home / "hub"),
        "NO_PROXY": "127.0.0.1",
        "HF_HUB_DOWNLOAD_TIMEOUT": "2",
        "HF_HUB_ETAG_TIMEOUT": "20",
        "HF_HUB_OFFLINE": offline,
        "HF_TOKEN": "",
    }
    return python("-m", "gpt2np", *command, "--model", model, env=env)


def download_twice(fault, folder, home):
    """Under the fault, from a healthy hub, and then from the cache."""
    with serving(folder, fault) as server, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        failed = fetch(home, closed.getsockname()[1] if fault == "refused" else server.server_port)
        left = [path.name for path in home.rglob("model.safetensors") if ".no_exist" not in path.parts]
        server.fault = None
        healthy = fetch(home, server.server_port)
        server.requests = 0
        return failed, left, healthy, fetch(home, server.server_port), server.requests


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


@pytest.fixture(scope="module")
def old_checkpoint(tiny_folder, tmp_path_factory):
    """Its folder, and its hashes. One of its optional files changes its token ids."""
    folder = tmp_path_factory.mktemp("old")
    write(folder, {"added_tokens.json": {"<pad>": 50257}}, "vocab.json")
    shutil.copyfile(tiny_folder / "model.safetensors", folder / "model.safetensors")
    return folder, gpt2np.fetch_weights(folder).sha256


def test_an_old_checkpoint_under_the_hubs_newer_hashes_arrives_whole_and_stays_cached(
    old_checkpoint, tmp_path
):
    folder, hashes = old_checkpoint
    with serving(folder, "newer hashes") as server:
        first = fetch(tmp_path, server.server_port)
        server.requests = 0
        assert (fetch(tmp_path, server.server_port).stdout, server.requests) == (first.stdout, 0)
    assert len(hashes) == 5
    assert all(sha256 in first.stdout for sha256 in hashes.values()), first.stderr
    assert list(tmp_path.rglob(".no_exist")) == []  # other libraries would believe it


@pytest.mark.parametrize("method", ["HEAD", "GET"])
def test_one_stray_404_never_drops_a_file_that_changes_token_ids(method, old_checkpoint, tmp_path):
    folder, hashes = old_checkpoint
    with serving(folder, None) as server:
        server.refusals[method, "added_tokens.json"] = 1
        done = fetch(tmp_path, server.server_port)
        assert server.refusals.total() == 0
        if method == "GET":
            assert (done.returncode, "cannot download added_tokens.json" in done.stderr) == (2, True)
            done = fetch(tmp_path, server.server_port)
    assert hashes["added_tokens.json"] in done.stdout
    assert list(tmp_path.rglob(".no_exist/*/added_tokens.json")) == []


def test_a_file_that_one_mirror_lacks_is_still_asked_of_another(old_checkpoint, tmp_path):
    folder, hashes = old_checkpoint
    with serving(folder, None) as partial, serving(folder, None) as whole:
        partial.refusals["HEAD", "added_tokens.json"] = 99
        without = fetch(tmp_path, partial.server_port)
        assert (without.returncode, hashes["added_tokens.json"] in without.stdout) == (0, False)
        assert hashes["added_tokens.json"] in fetch(tmp_path, whole.server_port).stdout


def test_offline_mode_is_named_and_the_copy_that_transformers_cached_is_used(tmp_path):
    with serving(tmp_path, None) as server:
        absent = fetch(tmp_path, server.server_port, "gpt2", offline="1")
        snapshot = tmp_path / "hub" / "models--gpt2" / "snapshots" / PINNED_REVISION
        snapshot.mkdir(parents=True)
        for name, path in locate("gpt2").paths.items():
            (snapshot / name).symlink_to(path)
        assert PINNED_REVISION in fetch(tmp_path, server.server_port, "gpt2").stdout
        assert server.requests == 0
    assert "HF_HUB_OFFLINE" in absent.stderr
    assert "connection" not in absent.stderr


SWEEP = ("sweep", "--task", "ioi", "--samples", "2", "--nodes", "MLP0@END")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model_type": "gemma"}, "'gemma'"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"num_hidden_layers": 10**4, "intermediate_size": 10**8}, "needs at least 192,000.3 GB"),
    ],
)
def test_a_model_that_cannot_run_here_is_refused_before_its_weights_are_asked_for(tmp_path, change, cause):
    made.write(tmp_path, made.sentencepiece() | {"config.json": made.CONFIG | change})
    with serving(tmp_path, None) as server:
        done = fetch(tmp_path / "hf", server.server_port, command=SWEEP)
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    assert "config.json" in server.asked
    assert not any("safetensors" in name for name in server.asked)


def test_a_llama_in_shards_is_downloaded_then_exported_offline_as_the_same_model(tmp_path):
    folder = write_checkpoint(tmp_path / "served", **made.CONFIG | {"vocab_size": 700})
    whole = gpt2np.load(made.write(folder, made.sentencepiece()))
    tensors = load_file(folder / "model.safetensors")
    shard_of = {name: f"model-{number % 2}.safetensors" for number, name in enumerate(tensors)}
    for shard in set(shard_of.values()):
        save_file({name: tensors[name] for name in tensors if shard_of[name] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    (folder / "model.safetensors").unlink()

    with serving(folder, None) as server:
        assert fetch(tmp_path, server.server_port).returncode == 0
        server.requests = 0
        fetch(tmp_path, server.server_port, offline="1", command=("weights", "--to", tmp_path / "carried"))
        assert server.requests == 0
    carried = gpt2np.load(tmp_path / "carried")
    assert (carried.identity.revision, carried.tokenizer.adds_bos) == (COMMIT, True)
    assert (carried.logits("When Mary left") == whole.logits("When Mary left")).all()
