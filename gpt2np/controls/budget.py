"""What the reference's passes cost, so that a run's controls stay within their share of it.

A cost is in the arithmetic that a large matrix product would do in the same time. It is worked out from
sizes and never timed, so a run chooses the same rows on a fast machine and on a slow one.
"""

from collections.abc import Hashable

from gpt2np.circuits.edges import Edges
from gpt2np.controls.comparing import Comparer
from gpt2np.reference import Pass, alternatives

SHARE_OF_RUN, LEAST_BUDGET = 0.05, 0.3e12
# Measured on GPT-2 small. Reading the weights takes as long as multiplying this many tokens by them.
READING_LAYERS, READING_UNEMBEDDING = 65, 20
EDGES_FACTOR, FLOAT64_FACTOR = 2.2, 2.5

# The cost of each pass that a comparison needs. A donor has the same key in every bill, so it is paid once.
Bill = dict[Hashable, float]


class Budget:
    def __init__(self, flops_of_run: float) -> None:
        self.limit = max(SHARE_OF_RUN * flops_of_run, LEAST_BUDGET)
        # The first row of each control may use all of the budget. A small run spends less on further rows.
        self._limit_for_further_rows = max(SHARE_OF_RUN * flops_of_run, LEAST_BUDGET / 2)
        self._in_float32: Bill = {}
        self._in_float64: Bill = {}
        self._expects_float64 = False

    @property
    def spent(self) -> float:
        return sum(self._in_float32.values()) + FLOAT64_FACTOR * sum(self._in_float64.values())

    def price(self, bill: Bill) -> float:
        def unpaid(paid: Bill) -> float:
            return sum(cost for key, cost in bill.items() if key not in paid)

        return unpaid(self._in_float32) + self._expects_float64 * FLOAT64_FACTOR * unpaid(self._in_float64)

    def pay_if_affordable(self, bill: Bill, is_first: bool) -> bool:
        if self.spent + self.price(bill) > (self.limit if is_first else self._limit_for_further_rows):
            return False
        self._in_float32 |= bill
        if self._expects_float64:
            self._in_float64 |= bill
        return True

    def pay_for_float64(self, bill: Bill) -> None:
        """Charge for a comparison that was repeated in float64. Later bills are priced as if they will be."""
        self._in_float64 |= bill
        self._expects_float64 = True


def bill_for(comparer: Comparer, what: Pass, sample: int, passes: float = 1) -> Bill:
    """The cost of running `what` on one prompt `passes` times, with the donors that it needs."""
    weights, prompt = comparer.weights, comparer.result.prompts[sample]
    tokens, columns = len(prompt["token_ids"]), comparer.result.scores.columns
    matrices = [each.weight.size for each in vars(weights.layers[0]).values() if hasattr(each, "weight")]
    layers = 2 * len(weights.layers) * sum(matrices) * (tokens + READING_LAYERS)
    readout = 2 * weights.unembedding.size * (READING_UNEMBEDDING + tokens * ("loss" in columns))
    # Each distinct beginning of an answer of several tokens takes a pass, and donors, of its own.
    answers = alternatives(prompt, "answer") + alternatives(prompt, "distractor")
    beginnings = frozenset([(), *(answer[:-1] for answer in answers)])

    runs = EDGES_FACTOR if isinstance(what.scope, Edges) else 1
    if what.receivers is not None:
        runs = 3 if what.receivers else 2
    bill: Bill = {object(): passes * len(beginnings) * (runs * layers + readout)}
    if "kl" in columns:
        bill[comparer, sample] = layers + readout
    if what.replacement == "mean":
        bill[comparer.pool(sample), tokens, beginnings] = (
            len(comparer.pool(sample)) * len(beginnings) * layers
        )
    elif what.replacement in ("resample", "restore"):
        bill[comparer, sample, what.replacement] = len(beginnings) * layers
    return bill
