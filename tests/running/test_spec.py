"""Every kind of run checks its arguments alike, and its command has a flag for each."""

import inspect

import pytest

import gpt2np
from gpt2np import Condition, InputError
from gpt2np.cli import main
from tests.tiny import RECORDS

FIRST = {"audit": ["L1H1"], "sweep": ["L1H1"], "search": [], "curve": ["graph.json"]}
SHARED = [("threads", 1.5), ("seed", None), ("skip_bad_rows", "no"), ("metric", ["kl"]), ("unit", 1)]
OWN = [
    ("audit", "replace", Condition()),
    ("audit", "budget", "9"),
    ("sweep", "restore", "no"),
    ("sweep", "method", 1),
    ("search", "size", 2.5),
    ("curve", "sign", -1),
]


@pytest.mark.parametrize(("kind", "name", "slip"), [(kind, *each) for kind in FIRST for each in SHARED] + OWN)
def test_an_argument_of_the_wrong_type_is_refused_by_name(tiny, kind, name, slip):
    with pytest.raises(InputError, match=name):
        getattr(gpt2np, kind)(tiny, RECORDS, *FIRST[kind], **{name: slip})


def test_a_missing_circuit_or_model_is_refused(tiny):
    with pytest.raises(InputError, match="circuit cannot be None"):
        gpt2np.audit(tiny, RECORDS, None)
    with pytest.raises(InputError, match="give first the model"):
        gpt2np.audit("gpt2", RECORDS, "L1H1")


@pytest.mark.parametrize("kind", FIRST)
def test_a_command_and_its_function_take_the_same_arguments(kind):
    flags = {option.name for option in main.commands[kind].params} - {"task", "model_hash"}
    assert flags == inspect.signature(getattr(gpt2np, kind)).parameters.keys() - {"compare", "progress"}
