"""The model, with what needs the patching: generating under a condition."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypedDict, Unpack, overload

from gpt2np.model.gpt2 import GPT2
from gpt2np.model.sampling import Continuation
from gpt2np.prompts.encode import Texts
from gpt2np.prompts.prompt import Prompt
lazy from gpt2np.engine.edits import Condition
lazy from gpt2np.engine.generation import generate  # a bare forward pass does not pay for it


class Generating(TypedDict, total=False):
    seed: int | None  # without one, each token is the likeliest
    temperature: float | None
    top_k: int | None
    condition: Condition | None
    references: Sequence[Prompt] | None  # for a mean; by default, the corrupt prompts
    bos: bool | None  # for texts


@dataclass(frozen=True)
class Model(GPT2):
    """What `load` returns: weights, a tokenizer, and ways to run them. It holds no state."""

    @overload
    def generate(  # type: ignore[overload-overlap]
        self, prompts: str | Prompt, tokens: int = 20, **options: Unpack[Generating]
    ) -> Continuation: ...

    @overload
    def generate(
        self, prompts: Texts, tokens: int = 20, **options: Unpack[Generating]
    ) -> list[Continuation]: ...

    def generate(
        self, prompts: Texts, tokens: int = 20, **options: Unpack[Generating]
    ) -> Continuation | list[Continuation]:
        """The text that follows one prompt, or each of several: greedily, or sampled with a `seed`.

        It stops after `tokens`, or at the end-of-text token. Under a `condition`, END stays the prompt's last
        token. A node with no position covers the new tokens too, and so does one at `END..`.
        """
        found = generate(self, prompts, tokens, **options)
        return found[0] if isinstance(prompts, str | Prompt | Mapping) else found
