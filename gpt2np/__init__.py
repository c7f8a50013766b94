"""GPT-2 in NumPy and numba, built to test circuit claims.

Names are imported on first use, so that `--help` and `check` never pay for numba.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

_NAMES = {
    "analysis.attribution": ["direct_attribution"],
    "analysis.audit": ["audit"],
    "analysis.curve": ["curve"],
    "analysis.search": ["search"],
    "analysis.sweep": ["sweep"],
    "checkpoint.locate": ["fetch_weights"],
    "checkpoint.tokenizer": ["load_tokenizer"],
    "circuits.circuit": ["Circuit", "EdgeCircuit"],
    "circuits.reading": ["read_circuit", "read_ranking"],
    "circuits.nodes": ["parse_nodes"],
    "circuits.scopes": ["parse_scope"],
    "cli.resuming": ["resume"],
    "errors": ["InputError"],
    "looking.attention": ["attention_chart", "attention_table"],
    "looking.cache": ["cache"],
    "looking.lens": ["logit_lens"],
    "looking.parts": ["copy_scores", "head_weights", "neuron_weights"],
    "model.run": ["Run"],
    "patching.edits": ["Condition", "Edit"],
    "patching.scorer": ["Scorer"],
    "prompts.prompt": ["Prompt"],
    "prompts.reading": ["read_prompts"],
    "prompts.tasks": ["task"],
    "public.loading": ["load"],
    "public.model": ["Model"],
    "runs.result": ["Result", "check_run", "open_run", "write_report"],
    "selftest": ["verify_machine"],
    "study.protocol": ["run_study", "study_prompts", "study_references"],
}
_MODULE_OF = {name: module for module, names in _NAMES.items() for name in names}
__all__ = sorted(_MODULE_OF)

if TYPE_CHECKING:
    from gpt2np.analysis.attribution import direct_attribution as direct_attribution
    from gpt2np.analysis.audit import audit as audit
    from gpt2np.analysis.curve import curve as curve
    from gpt2np.analysis.search import search as search
    from gpt2np.analysis.sweep import sweep as sweep
    from gpt2np.checkpoint.locate import fetch_weights as fetch_weights
    from gpt2np.checkpoint.tokenizer import load_tokenizer as load_tokenizer
    from gpt2np.circuits.circuit import Circuit as Circuit
    from gpt2np.circuits.circuit import EdgeCircuit as EdgeCircuit
    from gpt2np.circuits.nodes import parse_nodes as parse_nodes
    from gpt2np.circuits.reading import read_circuit as read_circuit
    from gpt2np.circuits.reading import read_ranking as read_ranking
    from gpt2np.circuits.scopes import parse_scope as parse_scope
    from gpt2np.cli.resuming import resume as resume
    from gpt2np.errors import InputError as InputError
    from gpt2np.looking.attention import attention_chart as attention_chart
    from gpt2np.looking.attention import attention_table as attention_table
    from gpt2np.looking.cache import cache as cache
    from gpt2np.looking.lens import logit_lens as logit_lens
    from gpt2np.looking.parts import copy_scores as copy_scores
    from gpt2np.looking.parts import head_weights as head_weights
    from gpt2np.looking.parts import neuron_weights as neuron_weights
    from gpt2np.model.run import Run as Run
    from gpt2np.patching.edits import Condition as Condition
    from gpt2np.patching.edits import Edit as Edit
    from gpt2np.patching.scorer import Scorer as Scorer
    from gpt2np.prompts.prompt import Prompt as Prompt
    from gpt2np.prompts.reading import read_prompts as read_prompts
    from gpt2np.prompts.tasks import task as task
    from gpt2np.public.loading import load as load
    from gpt2np.public.model import Model as Model
    from gpt2np.runs.result import Result as Result
    from gpt2np.runs.result import check_run as check_run
    from gpt2np.runs.result import open_run as open_run
    from gpt2np.runs.result import write_report as write_report
    from gpt2np.selftest import verify_machine as verify_machine
    from gpt2np.study.protocol import run_study as run_study
    from gpt2np.study.protocol import study_prompts as study_prompts
    from gpt2np.study.protocol import study_references as study_references
else:

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'gpt2np' has no attribute {name!r}")
        return getattr(import_module(f"gpt2np.{_MODULE_OF[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
