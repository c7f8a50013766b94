"""A search's circuit as an audit of its test prompts, so that the audit's own rules give the verdict."""

import copy
from dataclasses import replace

from gpt2np.runs.conclusions import conclude
from gpt2np.runs.data import ResultData


def as_audit(result: ResultData) -> ResultData:
    tested = result.on_test_prompts()
    summary = copy.copy(result.summary)
    (record,) = (each for each in summary["faithfulness"] if each["group"] == "test")
    summary["faithfulness"] = [record | {"by": None, "group": None}]
    if "gaps" in summary:
        summary["completeness"] = [copy.deepcopy(summary["gaps"])]
    tested = replace(tested, summary=summary)
    conclude(tested)
    return tested


def add_verdict(result: ResultData) -> None:
    audit = as_audit(result).summary
    result.summary["claim"], result.summary["verdict"] = audit["claim"], audit["verdict"]
    if "gaps" in result.summary:
        (result.summary["gaps"],) = audit["completeness"]
