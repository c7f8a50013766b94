"""A model under comparison, loaded both by gpt2np and by Transformers."""

import functools
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

import gpt2np
from verify.cases import PROMPTS
from verify.hooked import Hooked
from verify.outcomes import TOLERANCE, Comparison, Outcomes
from verify.replay import Replay

SIX_LAYERS = (0, 0, 0, 0, 1, 1, 2, 2, 3, 4, 5, 5)  # for GPT-2's, so that the cases' edges still run forward
BRIEF_SAMPLE = 5


class Subject:
    """GPT-2 is compared with Transformers in float32. Another model is compared with it in float64.

    That is slower, so such a model's runs are `brief`: they have fewer prompts, and fewer rows are replayed.
    """

    def __init__(self, name: str | Path, scratch: Path) -> None:
        self.model, self.scratch = gpt2np.load(name), scratch
        self.brief = not self.model.identity.pinned
        self.location = str(name), self.model.identity.revision
        self.hooked = Hooked(*self.location, torch.float64 if self.brief else torch.float32)
        self.prompts = PROMPTS[::2] if self.brief else PROMPTS
        self.folders: dict[str, Path] = {}

    @functools.cached_property
    def single(self) -> Hooked:
        return Hooked(*self.location) if self.brief else self.hooked

    @functools.cached_property
    def double(self) -> Hooked:
        return self.hooked if self.brief else Hooked(*self.location, torch.float64)

    def layer(self, of_gpt2: int) -> int:
        count = self.model.config.n_layer
        return SIX_LAYERS[of_gpt2] if count == 6 else of_gpt2 * count // 12

    def head(self, of_gpt2: int) -> int:
        return of_gpt2 % self.model.config.n_head

    def neuron(self, of_gpt2: int) -> int:
        return of_gpt2 % self.model.config.d_mlp

    def nodes(self, of_gpt2: str) -> str:
        """The cases name GPT-2's nodes. These stand for them in this model."""
        for before, number in (
            (r"\b(L|MLP|RESID|ATTN)", self.layer),
            (r"(\dH)", self.head),
            (r"(\.n)", self.neuron),
        ):
            of_gpt2 = re.sub(
                before + r"(\d+)", lambda found, fit=number: f"{found[1]}{fit(int(found[2]))}", of_gpt2
            )
        return of_gpt2

    def judged(self, check: Callable[[Subject, Hooked], Outcomes]) -> Iterator[tuple[str, bool]]:
        """Where a difference from float64 is large, the check runs again to find float32's own."""
        again = functools.cache(lambda: list(check(self, self.single)))
        for number, found in enumerate(list(check(self, self.hooked))):
            if not isinstance(found, Comparison):
                yield found
            elif self.brief and found.gap(found.ours) > TOLERANCE:
                yield found.judged(again()[number])
            else:
                yield found.judged()

    def replayed(
        self, name: str, make: Callable[[Path], gpt2np.Result], sample: int | None = None
    ) -> tuple[str, bool]:
        """Make a run, and replay a sample of its passes, or all of them."""
        self.folders[name] = self.scratch / f"run {len(self.folders)}"
        result = make(self.folders[name])
        replayed = self.replay(Replay(result.folder, self.hooked), sample)
        holds = replayed.agrees and result.controls_hold and bool(gpt2np.check_run(result.folder))
        return f"replay of {name}: {replayed}" + "; a control FAILED" * (not result.controls_hold), holds

    def replay(self, replay: Replay, sample: int | None):
        if not self.brief:
            return replay.run(sample)
        return replay.run_allowing_for_rounding(
            lambda: self.single, min(sample or BRIEF_SAMPLE, BRIEF_SAMPLE)
        )
