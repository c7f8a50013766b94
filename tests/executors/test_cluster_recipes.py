"""The recipes of docs/long-runs.md, run as they are written, with Dask's processes on loopback."""

import json
import os
import shutil
import signal
import socket
import ssl
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from benchmarks.loopback import Loopback
from tests.running.test_resume import assert_same_run, small_audit
from tests.test_docs import BLOCK, ROOT

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("openssl"), reason="needs bash, openssl and the interface lo"
)

# The test plays the part of gpt2np itself, once the script has started the cluster.
STAND_INS = """
dask() { "$PYTHON" -m dask "$@"; }
srun() { echo "$1" >srun-option; shift; "$@"; }
gpt2np() { echo "${@: -1}" >cluster-option; }
"""


def recipe(words):
    blocks = BLOCK.findall((ROOT / "docs/long-runs.md").read_text("utf-8"))
    (code,) = (code for _, code in blocks if words in code)
    return code


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """A folder that was prepared as the docs say."""
    folder = tmp_path_factory.mktemp("my keys")
    subprocess.run(["bash", "-c", recipe("openssl req")], cwd=folder, check=True, capture_output=True)
    (folder / "tls.sh").write_text(recipe("REQUIRE_ENCRYPTION=True"))
    return folder


@pytest.fixture(scope="module")
def tls_variables(keys):
    printed = subprocess.check_output(["bash", "-c", "source tls.sh; env -0"], cwd=keys, text=True)
    return dict(entry.split("=", 1) for entry in printed.split("\0") if entry.startswith("DASK_"))


def first_byte_for(address, key_folder):
    """Dask greets whoever it admits. This speaks TLS with the standard library, and not through Dask."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if key_folder:
        context.load_cert_chain(key_folder / "dask.crt", key_folder / "dask.key")
    host, port = address.removeprefix("tls://").split(":")
    assert host == "127.0.0.1"
    with (
        suppress(ssl.SSLError, ConnectionError),
        socket.create_connection((host, int(port)), timeout=120) as plain,
        context.wrap_socket(plain) as encrypted,
    ):
        return encrypted.recv(1)
    return b""


def assert_encrypted_and_working(file, keys, tls_variables, tiny):
    patient = tls_variables | {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "120s"}
    settings = {
        name.removeprefix("DASK_").lower().replace("__", "."): dask.config.interpret_value(value)
        for name, value in patient.items()
    }
    with dask.config.set(settings):
        assert_same_run(small_audit(tiny, None, executor=file), small_audit(tiny, None))
        scheduler = json.loads(file.read_bytes())["address"]
        with distributed.Client(scheduler, set_as_default=False) as client:
            (worker,) = client.nthreads()
    for address in (scheduler, worker):
        assert address.startswith("tls://")
        assert first_byte_for(address, keys)
        assert not first_byte_for(address, None)


def test_machines_that_are_given_a_host_encrypt_and_admit_only_the_key(keys, tls_variables, tiny, tmp_path):
    assert (keys / "dask.key").stat().st_mode & 0o077 == 0
    with Loopback(tmp_path, os.environ | tls_variables) as cluster:
        cluster.add_worker()
        assert_encrypted_and_working(cluster.file, keys, tls_variables, tiny)


def test_a_requeued_slurm_job_starts_an_encrypted_cluster(keys, tls_variables, tiny, tiny_folder):
    (keys / "gpt2").symlink_to(tiny_folder)
    job = {"SLURM_JOB_ID": "7", "SLURM_CPUS_PER_TASK": "2"}
    job |= {"PYTHON": sys.executable, "PYTHONPATH": str(ROOT), "DASK_TEMPORARY_DIRECTORY": str(keys)}
    with socket.socket() as dead, Path(keys, "log").open("w") as log:
        dead.bind(("127.0.0.1", 0))
        stale = json.dumps({"address": f"tls://127.0.0.1:{dead.getsockname()[1]}"})
        (file := keys / "scheduler-7.json").write_text(stale)
        script = subprocess.Popen(
            ["bash", "-c", STAND_INS + recipe("#SBATCH").replace("ib0", "lo")],
            cwd=keys,
            env=os.environ | job,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            assert script.wait() == 0
            with suppress(FileNotFoundError):  # Dask's workers read the file once, so it must be gone
                assert file.read_text() != stale
            assert_encrypted_and_working(file, keys, tls_variables, tiny)
        finally:
            os.killpg(script.pid, signal.SIGKILL)
    assert (keys / "cluster-option").read_text() == f"{file.name}\n"
    assert (keys / "srun-option").read_text() == "--cpus-per-task=2\n"
