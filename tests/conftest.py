import pytest
from hypothesis import HealthCheck, settings

import gpt2np
from tests.tiny import FAMILIES, RECORDS, write_checkpoint

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def gpt2():
    return gpt2np.load("openai-community/gpt2")


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("models") / "my model")


@pytest.fixture(scope="session")
def tiny(tiny_folder):
    return gpt2np.load(tiny_folder)


@pytest.fixture(scope="session", params=FAMILIES)
def family(request, tmp_path_factory):
    """A tiny model of each family but GPT-2's, whose `identity.name` is its key in FAMILIES."""
    folder = tmp_path_factory.mktemp("models") / request.param
    return gpt2np.load(write_checkpoint(folder, **FAMILIES[request.param]))


@pytest.fixture(scope="session")
def prompts(tiny):
    return gpt2np.read_prompts(RECORDS, tiny.tokenizer)


@pytest.fixture(scope="session")
def study(gpt2, tmp_path_factory):
    return gpt2np.run_study(gpt2, out=tmp_path_factory.mktemp("study"))


@pytest.fixture(scope="session")
def runs(tiny, tmp_path_factory):
    """A run of each kind, on the tiny model."""

    def out():
        return tmp_path_factory.mktemp("run")

    classes = "early: L0H0@S2 L0H1@S2 L0H2\nlate: L2H0@END L2H3@END L1H1@S1+1\nMLP0 MLP1@END"
    return {
        "audit": gpt2np.audit(
            tiny, RECORDS, "L1H0@END L2H1@S2..END MLP0", by="order", random_circuits=3, out=out()
        ),
        "greedy": gpt2np.audit(tiny, RECORDS, classes, metric="kl", bos=True, random_circuits=2, out=out()),
        "scopes": gpt2np.audit(
            tiny, RECORDS, "L1H0@END", scope=["heads", "heads@END,mlps"], metric="prob-diff", out=out()
        ),
        "sweep": gpt2np.sweep(tiny, RECORDS, "heads@END,mlps@END", direct=True, out=out()),
        "positions": gpt2np.sweep(
            tiny, RECORDS, "heads,resid", each_position=True, restore=True, bos=True, out=out()
        ),
        "search": gpt2np.search(tiny, RECORDS, scope="heads@END", replace="mean", size=3, out=out()),
        "prune": gpt2np.search(tiny, RECORDS, scope="heads,mlps", prune=True, size=2, out=out()),
    }
