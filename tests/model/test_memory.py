"""A model that will not fit in memory is refused before it is loaded."""

import pytest

import gpt2np
from gpt2np import InputError
from gpt2np.model import memory


@pytest.mark.parametrize(
    ("membership", "files", "free"),
    [
        (
            "0::/job/step",
            {"job/step/memory.max": "max\n", "job/step/memory.stat": "anon 10\n"}
            | {"job/memory.max": "1000\n", "job/memory.stat": "anon_thp 1\nanon 300\nfile 600\n"},
            700,
        ),
        (
            "3:cpu:/job\n2:memory:/job",
            {"memory/job/memory.limit_in_bytes": "900\n", "memory/job/memory.stat": "rss 5\ntotal_rss 400\n"},
            500,
        ),
        ("0::/", {}, float("inf")),
    ],
)
def test_a_jobs_free_memory_is_its_tightest_limit_less_what_it_holds(tmp_path, membership, files, free):
    for name, content in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert memory.free_under_limit(tmp_path, tmp_path / "membership") == free


def test_a_machines_free_memory_counts_its_cache_and_its_swap(tmp_path):
    (tmp_path / "meminfo").write_text("MemFree:  1 kB\nMemAvailable:   20 kB\nSwapFree:     300 kB\n")
    assert memory.free_on_machine(tmp_path / "meminfo") == 320 * 1024
    assert memory.free_on_machine(tmp_path / "absent") >= 2**28


def test_a_model_over_a_jobs_limit_is_refused_with_both_figures_and_can_still_be_exported(
    monkeypatch, tiny_folder, tmp_path
):
    monkeypatch.setattr(memory, "free_under_limit", lambda: 10**8)
    with pytest.raises(InputError, match=r"needs at least 0\.7 GB.* 124 million .*Only 0\.1 GB .* job's"):
        gpt2np.load("gpt2")
    assert gpt2np.fetch_weights(tiny_folder, tmp_path / "export").sha256
