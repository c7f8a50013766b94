"""Threads and shells on machines unlike this one."""

import threading
from contextlib import nullcontext

import pytest

import gpt2np
from gpt2np import cores
from gpt2np.errors import for_shell
from gpt2np.model import memory
from tests.tiny import RECORDS, python


class LimitPerThread(threading.local):
    """As MKL and OpenMP are: every new thread may use all the cores."""

    threads = 16

    def limit(self, limits):
        self.threads = limits
        return nullcontext()


def test_each_thread_limits_its_own_blas(monkeypatch):
    library = LimitPerThread()
    monkeypatch.setattr(cores, "blas", lambda: library)
    assert set(cores.map_over_cores(lambda _: library.threads, range(8), 4)) == {1}
    assert set(cores.map_over_cores(lambda _: library.threads, range(2), 4)) == {2}


CALLER_OF_A_POOL = """
import sys
from concurrent.futures import ThreadPoolExecutor
import numpy, threadpoolctl, gpt2np

def blas_threads():
    return {each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"}

model, during = gpt2np.load(sys.argv[1]), set()

def metric(logits, prompt):
    during.update(blas_threads())
    return float(logits[0])

print(blas_threads())
with ThreadPoolExecutor(2) as pool:
    gpt2np.sweep(model, gpt2np.task("ioi", model.tokenizer, 2), "mlps@END", metric=metric, executor=pool)
    print(during, blas_threads(), sep="\\n")
"""


def test_a_thread_pool_leaves_the_callers_blas_as_it_was(tiny_folder):
    done = python("-c", CALLER_OF_A_POOL, tiny_folder, env={"OPENBLAS_NUM_THREADS": "2"})
    assert done.returncode == 0, done.stderr
    before, during, after = done.stdout.splitlines()
    if before in ("{1}", "set()"):
        pytest.skip("needs a BLAS that can be limited, on two cores")
    assert (during, after) == ("{1}", before)


def test_a_run_hands_freed_memory_back_once_at_its_end(tiny, monkeypatch):
    calls = []
    monkeypatch.setattr(memory, "_call_glibc", lambda function, *_: calls.append(function))
    gpt2np.sweep(tiny, RECORDS, "MLP0", metric=lambda *_: calls.append("metric") or 0.0)
    assert (calls[0], calls.index("malloc_trim")) == ("metric", len(calls) - 1)


def test_a_large_machine_gets_no_more_callers_than_openblas_is_built_for(monkeypatch):
    monkeypatch.setattr(cores, "usable_cores", lambda: 384)
    assert cores.thread_count(None) == 32

    def work(_):
        threading.Event().wait(0.05)
        return threading.current_thread()

    assert len(set(cores.map_over_cores(work, range(100), 100))) <= 64


def test_advice_is_quoted_for_the_users_own_shell():
    words = ["gpt2np", "check", r"C:\runs\a", "C:\\my runs\\", "a&b"]
    assert for_shell(*words, windows=True) == r'gpt2np check C:\runs\a "C:\my runs\\" "a&b"'
    assert for_shell("check", "my runs", windows=False) == "check 'my runs'"
