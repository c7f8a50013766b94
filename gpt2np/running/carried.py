"""The one rule for what a circuit carries: a command uses those facts unless a flag says otherwise."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpt2np.circuits.made import Made, ModelName
from gpt2np.errors import InputError, quote
from gpt2np.prompts.prompt import Prompt
lazy from gpt2np.model.gpt2 import GPT2


@dataclass(frozen=True)
class Carried:
    """What a command takes from the circuits, or the ranking, that it was given."""

    bos: bool | None = None  # for reading the prompts. With None, the tokenizer decides
    replace: str | None = None  # the first circuit's
    over_from: str | None = None  # the name of the other model that a circuit was made for
    other_bos: bool = False  # whether a flag has overruled a circuit's BOS

    def notices(self, replacements: Sequence[str]) -> list[str]:
        """A sentence for each way in which this run is unlike the one that made its circuit."""
        found = []
        if self.over_from:
            found.append(f"The circuit was made for {self.over_from}, and is carried over to this model.")
        if self.other_bos:
            was, are = ("without", "with") if self.bos else ("with", "without")
            found.append(f"The circuit was made {was} a BOS token, and is run {are} one here.")
        if self.replace and self.replace not in replacements:
            found.append(f"The circuit was made under {self.replace}, which this run does not use.")
        return found


def follow(made: Sequence[Made], model: GPT2, bos: bool | None) -> Carried:
    """`made` has an entry for each circuit, with the claim's first. `bos` is the flag, or None."""
    if bos not in (None, True, False):
        raise InputError(f"bos must be True, False or None, not {bos!r}")
    others = [each.model for each in made if each.model and not each.model.is_model(model.identity)]
    if others and not model.named:
        theirs, ours = others[0], ModelName.of(model.identity)
        raise InputError(
            f"the circuit was made for the model {quote(str(theirs), 200)}, and this is "
            f"{quote(str(ours), 200)}. Give that model with --model, or name this one there to carry the "
            "circuit over to it. In Python, pass the name to gpt2np.load"
        )
    own_bos = {each.bos for each in made} - {None}
    if bos is None and len(own_bos) > 1:
        raise InputError("one circuit was made with a BOS token and one without; give --bos or --no-bos")
    chosen = next(iter(own_bos), None) if bos is None else bool(bos)
    return Carried(
        bos=chosen,
        replace=made[0].replace if made else None,
        over_from=others[0].name if others else None,
        other_bos=bool(own_bos - {chosen}),
    )


def require_no_bos(prompts: Sequence[Prompt], flag: bool | None) -> None:
    """A BOS that is written in the prompts is never taken off. `flag` is None if the circuit asked."""
    if row := next((str(prompt.row) for prompt in prompts if prompt.bos), None):
        if flag is None:
            raise InputError(
                f"the circuit was made without a BOS token, but row {row} of the prompts has one. "
                "Use prompts without it, or give --bos"
            )
        raise InputError(f"row {row} of the prompts has a BOS token of its own, which --no-bos cannot remove")
