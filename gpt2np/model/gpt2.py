"""The model: weights, a tokenizer, and ways to start a pass. It holds no state."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from gpt2np.arguments import flag, listed, whole_number
from gpt2np.checkpoint.config import Config
from gpt2np.checkpoint.files import Identity
from gpt2np.checkpoint.tokenizer import Tokenizer
from gpt2np.cores import map_over_cores, thread_count
from gpt2np.families.weights import Weights
from gpt2np.model.chunks import ROW_BUDGET, chunk_count, split_evenly
from gpt2np.model.execution import Execution
from gpt2np.model.plan import Cells
from gpt2np.model.planner import make_plan
from gpt2np.model.run import Run
from gpt2np.model.tracing import trace
from gpt2np.prompts.encode import Texts, as_prompts
from gpt2np.prompts.pairs import as_its_pair, require_pairs
from gpt2np.prompts.positions import Position, parse_position
from gpt2np.prompts.prompt import Prompt, cell_mask, flatten, require_positions
from gpt2np.sites import SITES, choose_sites


@dataclass(frozen=True)
class GPT2:
    identity: Identity
    config: Config
    weights: Weights = field(repr=False)
    tokenizer: Tokenizer = field(repr=False)
    threads: int | None = None  # for any call that names no number of its own
    location: str = field(default="", repr=False)  # where `load` found it, for workers and resumed runs
    named: bool = field(default=False, repr=False)  # `load` was told which model, as by --model

    def start(
        self,
        prompts: Texts,
        at: str | Position | None = None,
        bos: bool | None = None,
        open: str | Iterable[str] = (),
        corrupt: bool = False,
    ) -> Run:
        """Begin a pass over texts, lists of token ids, or prompts from `read_prompts`.

        The rows `at` a position are the caller's, in prompt order; by default all are. Other rows are
        hidden, and computed once where prompts begin alike. `open` names the sites to use beyond the usual
        ones, such as "neurons". With `corrupt`, each prompt's pair is run in its place.
        """
        opened = [*choose_sites(open), *(name for name, site in SITES.items() if not site.on_request)]
        batch = prompts_for(self, prompts, bos)
        if flag(corrupt, "corrupt"):
            require_pairs(batch, [], self.tokenizer)
            batch = prompts_for(self, map(as_its_pair, batch))
        position = None if at is None else parse_position(at)
        require_positions(batch, [position])
        tokens, positions, ends = flatten([prompt.tokens for prompt in batch])
        previous = np.where(positions > 0, np.arange(len(tokens)) - 1, -1)
        cells = Cells(
            tokens, positions, previous, readout=ends, own=np.flatnonzero(cell_mask(batch, position))
        )
        plan = make_plan(trace(self.weights, cells, opened), cells)
        return Run(self.weights, Execution(plan), batch, position)

    def logits(self, prompts: Texts, bos: bool | None = None, threads: int | None = None) -> np.ndarray:
        """[prompt, vocab]: the unedited logits at END, computed in chunks over all cores."""
        batch = prompts_for(self, prompts, bos)
        threads = thread_count(self.threads if threads is None else threads)
        lengths = [len(prompt.tokens) for prompt in batch]
        logits = np.empty((len(batch), self.config.n_vocab), np.float32)

        def fill(part: slice) -> None:
            logits[part] = self.start(batch[part], at="END").logits()

        parts = split_evenly(lengths, chunk_count(sum(lengths), ROW_BUDGET))
        list(map_over_cores(fill, parts, threads))
        return logits

    def predict(self, text: str, top: int = 5, bos: bool | None = None) -> list[tuple[str, float]]:
        """The likeliest next tokens, with their probabilities."""
        top = whole_number(top, "top", 1)
        logits = self.logits([text], bos)[0].astype(np.float64)
        weights = np.exp(logits - logits.max())
        best = np.argsort(-logits, kind="stable")[:top]
        return list(zip(self.tokenizer.pieces(best), (weights[best] / weights.sum()).tolist(), strict=True))


def prompts_for(model: GPT2, given: Texts, bos: bool | None = None) -> list[Prompt]:
    """A caller's texts, lists of token ids or prompts, checked against the model."""
    texts = listed(
        given, str | Prompt | Mapping, "a text, or a list of texts, of lists of token ids or of prompts"
    )
    return as_prompts(texts, model.tokenizer, None if bos is None else flag(bos, "bos"))
