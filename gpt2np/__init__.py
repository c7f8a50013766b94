"""GPT-2 in NumPy and numba, built to test circuit claims.

Each public name is imported on first use, so that `--help` and `check` never pay for numba.
"""

from gpt2np.version import VERSION
lazy from gpt2np.audits.run import audit
lazy from gpt2np.checkpoint.locate import fetch_weights
lazy from gpt2np.checkpoint.tokenizer import load_tokenizer
lazy from gpt2np.circuits.circuit import Circuit, EdgeCircuit
lazy from gpt2np.circuits.nodes import parse_nodes
lazy from gpt2np.circuits.reading import parse_scope, read_circuit, read_ranking
lazy from gpt2np.controls.check_run import check_run
lazy from gpt2np.curves.run import curve
lazy from gpt2np.engine.edits import Condition, Edit
lazy from gpt2np.engine.scorer import Scorer
lazy from gpt2np.errors import InputError
lazy from gpt2np.explain.attention import attention_chart, attention_table
lazy from gpt2np.explain.attribution import direct_attribution
lazy from gpt2np.explain.cache import cache
lazy from gpt2np.explain.lens import logit_lens
lazy from gpt2np.explain.loading import load
lazy from gpt2np.explain.model import Model
lazy from gpt2np.explain.weights import copy_scores, head_weights, neuron_weights
lazy from gpt2np.model.run import Run
lazy from gpt2np.prompts.prompt import Prompt
lazy from gpt2np.prompts.reading import read_prompts
lazy from gpt2np.prompts.tasks import task
lazy from gpt2np.result import Result, open_run, write_figures, write_report
lazy from gpt2np.running.resuming import resume
lazy from gpt2np.searches.run import search
lazy from gpt2np.study.protocol import run_study, study_prompts, study_references
lazy from gpt2np.sweeps.run import sweep
lazy from gpt2np.verify import verify_machine

__version__ = VERSION
__all__ = [
    "Circuit",
    "Condition",
    "EdgeCircuit",
    "Edit",
    "InputError",
    "Model",
    "Prompt",
    "Result",
    "Run",
    "Scorer",
    "attention_chart",
    "attention_table",
    "audit",
    "cache",
    "check_run",
    "copy_scores",
    "curve",
    "direct_attribution",
    "fetch_weights",
    "head_weights",
    "load",
    "load_tokenizer",
    "logit_lens",
    "neuron_weights",
    "open_run",
    "parse_nodes",
    "parse_scope",
    "read_circuit",
    "read_prompts",
    "read_ranking",
    "resume",
    "run_study",
    "search",
    "study_prompts",
    "study_references",
    "sweep",
    "task",
    "verify_machine",
    "write_figures",
    "write_report",
]
