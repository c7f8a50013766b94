"""The records of summary.json. Each stores what it means, so nothing has to read that out of its words.

D is the metric for one pass, and F its mean over prompts. A knockout is spelt as in scores.csv.
"""

from typing import Literal, NotRequired, TypedDict

from gpt2np.checkpoint.config import Config
from gpt2np.circuits.edge_text import EdgeScope
from gpt2np.circuits.nodes import Scope
from gpt2np.circuits.packing import Packed
from gpt2np.sites import units_at

Interval = list[float]  # [low, high], at 95%
Intervals = dict[str, Interval | None]  # by the key of a figure. They are added once every row is there
Outcome = Literal["holds", "fails", "undecided", "not refuted", "not shown"]

# `class` is a keyword, so these two cannot be written as classes.
CircuitEntry = TypedDict("CircuitEntry", {"node": str, "class": str, "site": str})
Classed = TypedDict("Classed", {"node": str, "class": str})


class ScopeRecord(TypedDict):
    name: str
    size: int  # in nodes, or edges
    sites: list[str]
    every_unit: bool  # of those sites
    every_position: bool


def scope_record(scope: Scope, config: Config) -> ScopeRecord:
    sites = list(dict.fromkeys(node.site for node in scope.nodes))
    units = {node._replace(position=None) for node in scope.nodes}
    return {
        "name": scope.name,
        "size": len(scope.nodes),
        "sites": sites,
        "every_unit": len(units) == sum(config.n_layer * units_at(site, config) for site in sites),
        "every_position": all(node.position is None for node in scope.nodes),
    }


def edge_scope_record(scope: EdgeScope) -> ScopeRecord:
    return {
        "name": scope.name,
        "size": len(scope.edges),
        "sites": ["edges"],
        "every_unit": scope.whole,
        "every_position": scope.edges.positions == (None,),
    }


class EdgeSummary(TypedDict):
    """A circuit of edges. circuit.txt lists them."""

    count: int
    connected: int
    nodes: int  # heads and MLPs
    estimated_weights: dict[str, float]  # of the strongest, for the picture: shares of the largest estimate


class MemberClass(TypedDict):
    name: str
    knockout: str
    size: int


class TrialHeading(TypedDict):
    scope: str
    replace: str


class GroupHeading(TypedDict):
    by: str | None  # a column, or None for all the prompts together
    group: str | None  # its value
    prompts: int


class Heading(TrialHeading, GroupHeading):
    pass


class System(TypedDict):
    F: float
    sd: float
    wins: int | None  # prompts on which the answer beats the distractor
    top1: int | None  # and on which it beats every token


class WorstPrompt(TypedDict):
    sample: int
    full: float
    circuit: float


class CircuitFigures(TypedDict, total=False):
    """These are added once every row is there."""

    R: float  # the mean size of the circuit's error
    recovered: float | None  # the share of the way from the empty circuit's mean score to the model's
    intervals: Intervals  # of those two, and of any `effect`


class Faithfulness(Heading, CircuitFigures):
    systems: dict[str, System]  # full, circuit, empty, without_circuit and, with pairs, corrupt
    E: float
    ratio: float | None
    worst: list[WorstPrompt]
    # Only where the group is a file of prompts:
    effect: NotRequired[float]  # the change in the model's mean score when it loses the circuit
    threshold: NotRequired[float | None]
    faithful: NotRequired[Outcome]


class Gap(TypedDict):
    full: float
    kept: float
    G: float
    top1_full: int | None
    top1_kept: int | None


class Knockout(Gap):
    knockout: str
    how: str  # subset, none, all, class or search; in formats 1 and 2 also node, edge, random or greedy
    interval: NotRequired[Interval | None]  # of G


class Completeness(Heading):
    exhaustive: bool
    G: float
    largest: str
    knockouts: list[Knockout]
    intervals: NotRequired[Intervals]  # G, which is biased upward because it was picked as the largest


class Minimality(TrialHeading, Classed):
    """A member's effect under a knockout K is the circuit's mean score without both, less that without K."""

    knockouts: dict[str, list[str]]  # for alone and without_class: K, and K with the member
    others: list[list[str]]  # the same, for every other knockout that was tried
    idle: bool  # no path leads through the member, so no knockout can give it an effect
    # These are added once every row is there:
    alone: NotRequired[float]
    without_class: NotRequired[float]
    effect: NotRequired[float]  # the largest in size, among the knockouts that show its use if there are any
    knockout: NotRequired[str]  # the K with that effect
    intervals: NotRequired[Intervals]  # alone, without_class and effect
    outcome: NotRequired[Outcome]


class MissingPart(TypedDict):
    part: str
    knockout: str  # of its rows: the knockout, and then the part
    effect: NotRequired[float]  # on the model's mean score, once the knockout is made
    interval: NotRequired[Interval | None]


class Missing(TrialHeading):
    """What the model relies on outside the circuit, where the claim fails."""

    knockout: str
    parts: list[MissingPart]


class Rival(TypedDict):
    name: str
    F: float
    R: float
    overlap: int
    interval: NotRequired[Interval | None]  # of its R less the claim's, taken prompt by prompt


class RandomRanking(TrialHeading):
    R: float
    rank: int
    ties: int
    drawn: int  # how many of a random circuit's members are drawn. It keeps the claim's MLPs
    circuits: list[Rival]


class Verdict(TrialHeading):
    test: str  # faithful, complete, minimal or better than chance
    outcome: Outcome
    figure: float  # R; the deciding G; the weakest member's effect; how many random circuits are beaten
    interval: Interval | None
    threshold: float | None  # None with too few rivals, or where the replacement changes nothing
    at: str | None  # the knockout with that G, or the member with that effect


class Claim(TrialHeading):
    outcome: Outcome  # holds, fails or undecided


class PromptFile(TypedDict):
    """A further file of prompts, on which the claim is tested for faithfulness."""

    name: str
    metric: str
    prompts: int
    passes: int
    pools: list[dict]


class UnitCount(TypedDict):
    unit: str  # a column, or "prompt" for the distinct prompt
    count: int


class OtherCircuit(TypedDict):
    name: str  # B, C and so on. The claim is A
    size: int
    shared: int  # how much of it is in the claim too
    edges: NotRequired[EdgeSummary]


class DifferentPrompt(WorstPrompt):
    other: float


class Comparison(TrialHeading, CircuitFigures):
    circuit: str  # the other's name. The figures are its own, and a difference is its figure less the claim's
    F: float
    faithful: Outcome
    differences: dict[str, float | None]  # F, R and recovered
    difference_intervals: Intervals
    most_different: list[DifferentPrompt]


GRADIENT_CONTROL = "a gradient, by finite difference"  # its error is relative


class Control(TypedDict):
    scope: str
    name: str
    exact: bool
    passes: int
    max_error: float | None
    tolerance: float
    holds: bool
    at: NotRequired[str]  # in a comparison with the reference, the row with that error
    rounding: NotRequired[float]  # where float64 was needed: how far float32 was from it, in any logit


class Unchecked(TypedDict):
    """A control that did not fit in the run's budget for controls."""

    name: str
    tflop: float  # what it would have cost


class SweptNode(TypedDict):
    """Or an edge. Unless it is an estimate it also has the patched F, under a name such as `logit_diff`."""

    node: str
    effect: float
    sd: NotRequired[float]
    prompts: NotRequired[int]
    direct: NotRequired[float | None]  # its direct contribution to the model's logit difference
    direct_effect: NotRequired[float | None]  # the change in that, on patching it
    group: NotRequired[int]  # in `groups`, where there are several
    exact: NotRequired[float]  # where `effect` is an estimate, and one of the strongest
    interval: NotRequired[Interval | None]  # of the effect that was patched


class Agreement(TypedDict):
    """Of the strongest estimates with their exact effects."""

    compared: int
    same_sign: int
    error: float | None  # the summed size of the errors, as a share of that of the exact effects
    correlation: float | None


class PromptGroup(TypedDict):
    """Prompts that are laid out alike."""

    name: str
    samples: list[int]


class Column(TypedDict):
    """One token of each prompt of a group, or of all the prompts."""

    group: int | None
    position: str
    names: list[str]  # the named positions that fall on it in each of those prompts
    tokens: list[str]  # the commonest few
    distinct: int
    prompts: int


class Direct(TypedDict):
    total: float
    parts: dict[str, float]
    sites: dict[str, str]  # of each part: z, mlp, embedding, attention bias or final norm bias


class SplitFigures(CircuitFigures):
    F: float
    top1: int | None
    kl: NotRequired[float]  # from the model, in a search of edges
    G: NotRequired[float]  # the gap under its point's knockout


class CurvePoint(TypedDict):
    name: str  # in `circuits` or `edge_sets`
    method: str  # search, top or random
    size: int
    dev: SplitFigures
    test: SplitFigures
    knockout: NotRequired[str]  # in a search for a complete circuit: the worst that was met on dev


class SizePoint(SplitFigures):
    """The top edges of a ranking."""

    name: str  # of its rows
    order: str  # signed or absolute
    share: float
    edges: int
    connected: int
    digest: str  # of the set of edges


class SearchEnd(TypedDict):
    stop: str
    target: float | None


class Worth(TypedDict):
    """A search's circuit among the sizes of its baseline, by paired intervals on the test prompts."""

    beats: int | None  # the largest size tried below the next
    matched_by: int | None  # the smallest size that the circuit is not shown to beat
    beaten_by: NotRequired[int | None]  # the smallest size that is shown to beat the circuit


class Use(TypedDict):
    """What a member of a complete circuit is for. Effects are on the circuit's mean score, on test."""

    member: str
    knockout: str
    both: str  # that knockout, with the member
    alone: float
    effect: float  # after the knockout
    interval: Interval | None
    needed: bool  # by the audit's threshold for minimality


class Published(TypedDict):
    group: str
    figure: str
    path: list[str | int]  # the keys that lead to ours in this summary
    ours: float | str
    published: float | str
    agrees: bool


class About(TypedDict):
    """What the author of a claim says of it, for the page."""

    title: str
    task: str  # ends the sentence "The claim is that the circuit explains ..."
    source: NotRequired[str]  # where any published figures come from
    notes: list[str]
    limits: list[str]


class Figures(TypedDict, total=False):
    """What depends on the kind of run."""

    scopes: list[ScopeRecord]
    faithfulness: list[Faithfulness]
    whole_circuit: str  # the knockout that takes out every member of the circuit
    completeness: list[Completeness]
    minimality: list[Minimality]
    random: list[RandomRanking]
    circuits: dict[str, str]  # the nodes of each knockout and circuit that the rows do not spell out
    edges: EdgeSummary
    classes: list[MemberClass]
    edge_sets: dict[str, Packed]  # the same, for edges
    others: list[OtherCircuit]
    comparison: list[Comparison]
    units: UnitCount
    claim: Claim
    verdict: list[Verdict]
    missing: Missing
    files: list[PromptFile]
    controls: list[Control]
    unchecked: list[Unchecked]
    baseline: dict[str, float]
    sweep: list[SweptNode]
    groups: list[PromptGroup]
    columns: list[Column]
    agreement: Agreement
    direct: Direct
    search: SearchEnd
    curve: list[CurvePoint]
    gaps: Completeness  # of a search's circuit, on its test prompts
    uses: list[Use]
    worth: dict[str, Worth]  # by R and by kl
    CPR: float | None
    CMD: float | None
    points: list[SizePoint]
    ends: dict[str, SplitFigures]  # full and empty; in a search of edges, on the test prompts
    about: About
    published: list[Published]


class Summary(Figures):
    kind: str
    metric: str
    prompts: int
    passes: int
    circuit: list[CircuitEntry]
    pools: list[dict]
