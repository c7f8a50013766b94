"""The same runs on executors, and on a Dask cluster of real processes on loopback."""

import itertools
import json
import multiprocessing
import os
import shutil
import socket
import sys
import time
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import gpt2np
from benchmarks.loopback import Loopback
from gpt2np import InputError
from gpt2np.engine.workers import Workers
from gpt2np.executors import process as worker
from gpt2np.executors import submitting as executors
from gpt2np.executors.store import TaskStore
from tests.running.test_resume import COMMANDS, assert_same_run, command_for, short_runs, small_audit  # noqa: F401
from tests.tiny import RECORDS, cli, write_checkpoint

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")
psutil = pytest.importorskip("psutil")


def patience(seconds):
    return dask.config.set({"distributed.comm.timeouts.connect": f"{seconds}s"})


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Loopback(tmp_path_factory.mktemp("cluster"), os.environ | {"GPT2NP_MODEL": ""}) as cluster:
        cluster.add_worker()
        cluster.add_worker()
        with distributed.Client(cluster.address, set_as_default=False) as cluster.client:
            cluster.client.wait_for_workers(2, timeout=120)
            yield cluster


@pytest.fixture(scope="module")
def alone(tiny):
    return small_audit(tiny, None)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_cluster_gives_the_rows_of_one_machine(name, cluster, tiny_folder, tmp_path, monkeypatch):
    command = command_for(name, tiny_folder, tmp_path)
    assert cli(*command, "--out", tmp_path / "here").exit_code == 0
    here, run_here = [], Workers._run_here
    monkeypatch.setattr(Workers, "_run_here", lambda self, task: here.append(task) or run_here(self, task))
    assert cli(*command, "--out", tmp_path / "there", "--cluster", cluster.address).exit_code == 0
    assert [len(task.prompts) for task in here] in ([], [1])  # only the gradient that the controls check
    assert_same_run(gpt2np.open_run(tmp_path / "there"), gpt2np.open_run(tmp_path / "here"))
    assert cluster.address not in (tmp_path / "there" / "run.json").read_text()


def test_a_worker_loads_the_model_once_and_the_caller_opens_no_port(cluster, tiny_folder, tmp_path):
    def listening():
        return {link.laddr for link in psutil.Process().net_connections() if link.status == "LISTEN"}

    model = gpt2np.load(write_checkpoint(tmp_path / "brief", layer_norm_epsilon=0.01))
    before, ports, save = listening(), set(), TaskStore.save
    for address in cluster.client.nthreads():
        first = small_audit(model, None, executor=cluster.client.get_executor(workers=[address], pure=False))
    shutil.rmtree(tmp_path / "brief")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TaskStore, "save", lambda *given: (ports.update(listening()), save(*given)))
        assert_same_run(small_audit(model, tmp_path / "run", executor=cluster.file), first)
    assert ports == before


def test_a_metric_that_exists_only_in_the_caller_travels(cluster, tiny):
    options = {"metric": lambda logits, prompt: logits[prompt.answers[0]] - logits.mean(), "replace": "zero"}
    assert_same_run(
        small_audit(tiny, None, executor=cluster.client, **options), small_audit(tiny, None, **options)
    )
    assert cluster.client.status == "running"


def test_a_worker_with_other_weights_or_another_version_is_refused(cluster, tiny, tmp_path, monkeypatch):
    model = gpt2np.load(write_checkpoint(tmp_path / "m", layer_norm_epsilon=0.02))
    shutil.rmtree(tmp_path / "m")
    write_checkpoint(tmp_path / "m", layer_norm_epsilon=0.03)
    with pytest.raises(InputError, match=r"a worker on .* differ in config\.json"):
        small_audit(model, None, executor=cluster.client)
    monkeypatch.setattr(executors, "exact_version", lambda: "9.0+abc")
    with pytest.raises(InputError, match=r"a worker on .* the run has 9\.0\+abc"):
        small_audit(tiny, None, executor=cluster.client)


def test_a_worker_that_dies_in_a_task_costs_only_its_own_tasks(tiny, tmp_path):
    last_words = str(tmp_path / "killed")

    def metric(logits, prompt):
        if os.environ.get("DOOMED"):
            open(last_words, "w").close()
            os.kill(os.getpid(), 9)
        return logits[prompt.answers[0]]

    def search(**options):
        return gpt2np.search(tiny, RECORDS, scope="heads@END", size=3, metric=metric, **options)

    with Loopback(tmp_path) as cluster, distributed.Client(cluster.address, set_as_default=False) as client:
        doomed, survivor = cluster.add_worker(DOOMED="1"), cluster.add_worker()
        client.wait_for_workers(2, timeout=120)
        for _ in range(20):  # until the scheduler has given that worker a task
            found = search(executor=client)
            if os.path.exists(last_words):
                break
        assert doomed.wait(30) == -9
        assert_same_run(found, search())

        # When the last worker goes, and then the scheduler, the run ends with the cause and can be resumed.
        save = TaskStore.save
        for victim, cause in ((survivor, "no workers for 2 s"), (cluster.scheduler, "Dask scheduler")):
            with pytest.MonkeyPatch.context() as patch, patience(2), pytest.raises(InputError, match=cause):
                patch.setattr(TaskStore, "save", lambda *given, it=victim: (save(*given), it.kill()))
                search(executor=cluster.address, out=tmp_path / cause)
            assert_same_run(gpt2np.resume(tmp_path / cause, tiny, metric=metric), found)
            if victim is survivor:
                with patience(2), pytest.raises(InputError, match="no workers"):
                    search(executor=cluster.address, out=tmp_path / "never")
                assert not (tmp_path / "never").exists()
                cluster.add_worker()
                client.wait_for_workers(1, timeout=120)
                client.close()


def test_workers_that_keep_dying_or_lack_memory_end_the_run_with_the_cause(tiny, tmp_path):
    strict = os.environ | {"DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "0"}
    with (
        Loopback(tmp_path, strict) as cluster,
        distributed.Client(cluster.address, set_as_default=False) as client,
    ):
        cluster.add_worker()
        client.wait_for_workers(1, timeout=120)
        with pytest.raises(InputError, match="died while holding one task"):
            small_audit(tiny, None, executor=client, metric=lambda *_: os._exit(1))
        cluster.add_worker(memory="10MB")
        while [each["status"] for each in client.scheduler_info()["workers"].values()] != ["paused"]:
            assert cluster.processes[-1].poll() is None
            time.sleep(0.1)
        with patience(1), pytest.raises(InputError, match="near their --memory-limit"):
            small_audit(tiny, None, executor=client)


def test_a_stuck_task_ends_the_run_which_names_its_worker_and_resumes(cluster, tiny, tmp_path, monkeypatch):
    stuck, released, wait = tmp_path / "stuck", tmp_path / "released", executors.wait

    def metric(logits, prompt):
        while not released.exists():
            stuck.touch()
            time.sleep(0.05)
        return logits[prompt.answers[0]]

    def wait_once_stuck(futures, **options):
        """However slow the machine, the timeout does not begin before the task does."""
        while not stuck.exists() and not any(future.done() for future in futures):
            time.sleep(0.05)
        return wait(futures, **options)

    monkeypatch.setattr(executors, "wait", wait_once_stuck)
    monkeypatch.setenv("GPT2NP_TASK_TIMEOUT", "1")
    options = {"metric": metric, "replace": "zero"}
    try:
        with pytest.raises(InputError, match=r"no task has finished for 1 s.*\(tcp://127\.0\.0\.1:\d+"):
            small_audit(tiny, tmp_path / "run", executor=cluster.address, **options)
    finally:
        released.touch()
    assert_same_run(gpt2np.resume(tmp_path / "run", tiny, metric=metric), small_audit(tiny, None, **options))


def test_the_timeout_counts_from_the_last_task_that_finished(tiny, monkeypatch):
    monkeypatch.setenv("GPT2NP_TASK_TIMEOUT", "3")
    monkeypatch.setattr(executors, "wait", lambda futures, **_: ([f for f in futures if f.done()], None))
    connection, stuck, done = executors.Connection(None, tiny), Future(), Future()
    done.set_result(b"")
    for futures in ([stuck], [stuck], [stuck, done], [stuck], [stuck]):
        list(connection.finished(futures))
    with pytest.raises(InputError, match=r"for 3 s.*Restart the executor"):
        list(connection.finished([stuck]))


@pytest.mark.parametrize("seconds", ["0", "-5", "1h", "nan"])
def test_a_mistyped_timeout_is_refused_before_a_folder_is_made(seconds, tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("GPT2NP_TASK_TIMEOUT", seconds)
    with ThreadPoolExecutor(1) as pool, pytest.raises(InputError, match="whole number of seconds"):
        small_audit(tiny, tmp_path / "run", executor=pool)
    assert not (tmp_path / "run").exists()


def test_a_file_left_by_a_dead_scheduler_is_read_again(cluster, tiny, alone, tmp_path, monkeypatch):
    from gpt2np.executors.cluster import read_json_object

    def read_and_then_replaced(file):
        content = read_json_object(file)
        shutil.copyfile(cluster.file, file)
        return content

    monkeypatch.setattr("gpt2np.executors.cluster.read_json_object", read_and_then_replaced)
    monkeypatch.setattr("gpt2np.executors.cluster.SECONDS_PER_TRY", 1)
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        (tmp_path / "s.json").write_text(json.dumps({"address": f"tcp://127.0.0.1:{dead.getsockname()[1]}"}))
        assert_same_run(small_audit(tiny, None, executor=tmp_path / "s.json"), alone)


def test_a_scheduler_that_has_a_dead_ones_address_gets_no_task(cluster, tiny, tmp_path, monkeypatch):
    hurried = SimpleNamespace(monotonic=itertools.count(step=3600).__next__)  # so that one try is made
    monkeypatch.setattr("gpt2np.executors.cluster.time", hurried)
    (tmp_path / "s.json").write_text(json.dumps({"address": cluster.address, "id": "Scheduler-earlier"}))
    with pytest.raises(InputError, match="another scheduler now has its address"):
        small_audit(tiny, None, executor=tmp_path / "s.json")


def test_with_certificates_set_up_an_unencrypted_cluster_is_refused(cluster, tiny, alone):
    with dask.config.set({"distributed.comm.tls.ca-file": "dask.crt"}):
        for place in (cluster.address, cluster.address.removeprefix("tcp://"), cluster.client):
            with pytest.raises(InputError, match=r"^Dask is configured for TLS, but .* is not encrypted"):
                small_audit(tiny, None, executor=place)
        with dask.config.set({"distributed.comm.require-encryption": False}):
            assert_same_run(small_audit(tiny, None, executor=cluster.address), alone)


# Dask keeps only its last attempt's error, and that attempt may run out of time before it is refused.
@pytest.mark.parametrize(
    ("listens", "cause"), [(False, "(refused|does not answer)"), (True, "does not answer")]
)
def test_an_absent_or_silent_scheduler_is_named_before_a_folder_is_made(listens, cause, tiny, tmp_path):
    with socket.socket() as port, patience(0.3):
        port.bind(("127.0.0.1", 0))
        if listens:
            port.listen()
        with pytest.raises(InputError, match=f"cannot reach a Dask scheduler .*{cause}"):
            small_audit(tiny, tmp_path / "run", executor=f"tcp://127.0.0.1:{port.getsockname()[1]}")
    assert not (tmp_path / "run").exists()


def test_the_cause_that_dask_gives_is_passed_on(tiny, monkeypatch):
    def refuse(*_, **__):
        raise OSError("Timed out") from OSError("in <TCPConnector object>: Connection refused")

    monkeypatch.setattr(distributed.Client, "__init__", refuse)
    with pytest.raises(InputError, match=r"at 'tcp://127.0.0.1:1': Connection refused\. Give"):
        small_audit(tiny, None, executor="tcp://127.0.0.1:1")


@pytest.mark.parametrize("nothing", ["", " ", 4])
def test_no_address_never_becomes_a_cluster_of_dasks_own(nothing, tiny, monkeypatch):
    monkeypatch.setattr(distributed.Client, "__init__", lambda *_, **__: pytest.fail("a client was made"))
    with pytest.raises(InputError, match="not an executor"):
        small_audit(tiny, None, executor=nothing)


def test_without_dask_the_message_names_the_extra(tiny, monkeypatch):
    monkeypatch.delitem(sys.modules, "gpt2np.executors.cluster", raising=False)
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"\.\[dask\]"):
        small_audit(tiny, None, executor="tcp://127.0.0.1:1")


def test_a_thread_pool_shares_the_callers_model(tiny, alone, monkeypatch):
    monkeypatch.setattr("gpt2np.model.loading.load_again", None)
    with ThreadPoolExecutor(3) as pool:
        assert_same_run(small_audit(tiny, None, executor=pool), alone)
    assert worker._last_loaded is None


def test_a_process_pool_gives_the_same_rows_and_its_faults_are_explained(tiny, alone):
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        assert_same_run(small_audit(tiny, None, executor=pool), alone)
        with pytest.raises(InputError, match="top of a module"):
            small_audit(tiny, None, executor=pool, metric=lambda logits, prompt: 0.0)
        pool.submit(os._exit, 1)
        with pytest.raises(InputError, match="lost a worker"):
            small_audit(tiny, None, executor=pool)
