"""Intervals, verdicts and comparisons, derived again for whatever figures a kind of run has derived."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

from gpt2np.check.arithmetic import mean, mean_size, minus, share
from gpt2np.check.derivation import Rows
from gpt2np.check.intervals import Jackknife
from gpt2np.runs.data import Record
from gpt2np.runs.table import Label


def _system(rows: Rows, record: Record, system: str, knockout: str, samples: Sequence[int]) -> list[float]:
    replace = "none" if (system, knockout) == ("full", "") else record["replace"]
    return rows.D(Label(record["scope"], replace, system, knockout), samples)


def _three_systems(rows: Rows, record: Record, samples: Sequence[int]) -> list[list[float]]:
    """The model, the circuit and the empty circuit."""
    wanted = ("full", ""), ("kept", ""), ("kept", rows.saved["whole_circuit"])
    return [_system(rows, record, system, knockout, samples) for system, knockout in wanted]


def _add_to_faithfulness(rows: Rows, record: Record, samples: Sequence[int]) -> None:
    units, (model, circuit, empty) = rows.units(samples), _three_systems(rows, record, samples)
    record["intervals"] = {"R": units.mean_size(minus(model, circuit)), "recovered": None}
    if record["recovered"] is not None:
        record["intervals"]["recovered"] = units.ratio(minus(circuit, empty), minus(model, empty))


def _add_intervals(rows: Rows, derived: Record) -> None:
    columns = dict.fromkeys(record["by"] for record in derived.get("faithfulness", ()) if record["by"])
    groups = {(heading["by"], heading["group"]): samples for heading, samples in rows.groups(list(columns))}
    for record in derived.get("faithfulness", ()):
        _add_to_faithfulness(rows, record, groups[record["by"], record["group"]])
    for record in derived.get("completeness", ()):
        samples = groups[record["by"], record["group"]]
        units = rows.units(samples)
        for tried in record["knockouts"]:
            model, circuit = (_system(rows, record, s, tried["knockout"], samples) for s in ("full", "kept"))
            tried["interval"] = units.size_of_mean(minus(model, circuit))
        largest = next(tried for tried in record["knockouts"] if tried["knockout"] == record["largest"])
        record["intervals"] = {"G": largest["interval"]}


def _outcome(passes: Sequence[bool]) -> str:
    """`passes` says whether each end of an interval meets the threshold.

    A figure with no interval gives one entry. It can then fail or be undecided, but never hold.
    """
    if not any(passes):
        return "fails"
    return "holds" if len(passes) == 2 and all(passes) else "undecided"


def _scale(rows: Rows, record: Record) -> float:
    model, _, empty = _three_systems(rows, record, rows.everyone)
    R = mean_size(minus(model, empty))
    return R if 1e-4 * mean_size(model) < R else 0.0


def _of_trial(derived: Record, key: str, trial: Record) -> list[Record]:
    return [
        r for r in derived.get(key, ()) if r["scope"] == trial["scope"] and r["replace"] == trial["replace"]
    ]


def _faithful(R: float, interval: list[float] | None, limit: float) -> str:
    return _outcome([end <= limit for end in interval or [R]]) if limit else "undecided"


def judged_on_file(rows: Rows, record: Record) -> Record:
    """Add intervals and a verdict to the faithfulness `record` of one file of prompts, from its `rows`."""
    _add_to_faithfulness(rows, record, rows.everyone)
    before, after = (
        _system(rows, record, "full", K, rows.everyone) for K in ("", rows.saved["whole_circuit"])
    )
    record["intervals"]["effect"] = rows.units(rows.everyone).mean(minus(after, before))
    limit = rows.settings["thresholds"]["faithful"] * _scale(rows, record)
    faithful = _faithful(record["R"], record["intervals"]["R"], limit)
    return record | {"effect": mean(minus(after, before)), "threshold": limit or None, "faithful": faithful}


def _size(rows: Rows, derived: Record) -> int:
    return derived["edges"]["count"] if "edges" in derived else len(rows.nodes)


def _judge_member(rows: Rows, member: Record, size: int) -> None:
    units, scale = rows.units(rows.everyone), _scale(rows, member)
    limit = rows.settings["thresholds"]["minimal"] * scale
    changes = {}
    for knockouts in (*member["knockouts"].values(), *member["others"]):
        before, after = (_system(rows, member, "kept", K, rows.everyone) for K in knockouts)
        changes[knockouts[0]] = minus(after, before)
    sizes = {K: abs(mean(change)) for K, change in changes.items()}
    intervals = {K: units.size_of_mean(change) for K, change in changes.items()}
    outcomes = {K: _outcome([end >= limit for end in intervals[K] or [sizes[K]]]) for K in changes}
    best = member.pop("saved knockout")
    if "written_as" not in rows.settings:
        best = max(changes, key=lambda K: (outcomes[K] == "holds", sizes[K]))
    member |= {"effect": sizes[best], "knockout": best, "intervals": {"effect": intervals[best]}}
    for name, (knockout, _) in member["knockouts"].items():
        member[name], member["intervals"][name] = mean(changes[knockout]), units.mean(changes[knockout])

    if member["idle"] and limit and sizes[best] > 1e-3 * scale:
        rows.faults.append(f"{member['node']} is said to have no path, but has an effect")
    found, tried_all = set(outcomes.values()), len(changes) == 2 ** (size - 1)
    if limit and (member["idle"] or (tried_all and found == {"fails"})):
        member["outcome"] = "fails"
    elif limit and "holds" in found:
        member["outcome"] = "holds"
    elif not limit or tried_all or (intervals[best] is None and "undecided" in found):
        member["outcome"] = "undecided"
    else:
        member["outcome"] = "not shown"


def _chance(rows: Rows, derived: Record, trial: Record) -> tuple[str, int, list[int] | None, int | None]:
    """The outcome, how many random circuits were beaten, that count's interval, and the count needed."""
    unfair = rows.settings.get("rivals_outside_scope", {}).get(trial["scope"], [])
    rivals = {}
    for ranking in _of_trial(derived, "random", trial):
        for rival in ranking["circuits"]:
            if rival["name"] not in unfair:
                nodes = rows.saved.get("circuits", {}).get(rival["name"], rival["name"])
                rivals[" ".join(sorted(nodes.split()))] = rival
    beaten = len([rival for rival in rivals.values() if trial["R"] < rival["R"]])
    leads = [rival["interval"] for rival in rivals.values()]
    interval = [len([lead for lead in leads if lead[end] > 0]) for end in (0, 1)] if any(leads) else None
    if len(rivals) < 20:
        return "undecided", beaten, interval, None
    may_lose_to = int((1 - Fraction(str(rows.settings["thresholds"]["chance"]))) * len(rivals))
    needed = len(rivals) - may_lose_to
    return _outcome([end >= needed for end in interval or [beaten]]), beaten, interval, needed


def _trial_verdicts(rows: Rows, derived: Record, trial: Record) -> Iterator[Record]:
    scale = _scale(rows, trial)
    limits = {test: part * scale for test, part in rows.settings["thresholds"].items()}

    def verdict(
        test: str,
        outcome: str,
        figure: float,
        interval: list | None,
        limit: float | None,
        at: str | None = None,
    ) -> Record:
        if not scale:
            outcome, limit = "undecided", None
        heading = {"test": test, "scope": trial["scope"], "replace": trial["replace"], "outcome": outcome}
        return heading | {"figure": figure, "interval": interval, "threshold": limit, "at": at}

    R, interval = trial["R"], trial["intervals"]["R"]
    yield verdict("faithful", _faithful(R, interval, limits["faithful"]), R, interval, limits["faithful"])
    if (trial["scope"], trial["replace"]) not in rows.tested:
        return
    for gaps in (each for each in _of_trial(derived, "completeness", trial) if each["by"] is None):
        limit = limits["complete"]
        by_outcome: dict[str, Record] = {}
        for tried in sorted(gaps["knockouts"], key=lambda each: -each["G"]):
            by_outcome.setdefault(
                _outcome([end <= limit for end in tried["interval"] or [tried["G"]]]), tried
            )
        outcome: str = next(each for each in ("fails", "undecided", "holds") if each in by_outcome)
        worst = by_outcome[outcome]
        if outcome == "holds" and not gaps["exhaustive"]:
            outcome = "not refuted"
        yield verdict("complete", outcome, worst["G"], worst["interval"], limit, worst["knockout"])
    if members := _of_trial(derived, "minimality", trial):
        order = ["fails", "not shown", "undecided", "holds"]
        weakest = min(members, key=lambda member: (order.index(member["outcome"]), member["effect"]))
        outcome = weakest["outcome"]
        if outcome != "fails" and len(members) < _size(rows, derived):
            outcome = "not shown"
        interval = weakest["intervals"]["effect"]
        yield verdict("minimal", outcome, weakest["effect"], interval, limits["minimal"], weakest["node"])
    if "random" in rows.settings["tests"]:
        yield verdict("better than chance", *_chance(rows, derived, trial))


def _as_recorded(derived: Record, verdict: Record, saved: Record) -> Record:
    """For a folder of format 2, which was judged by other rules: keep its outcome, and derive its figures."""
    if verdict["test"] == "complete":
        gaps = _of_trial(derived, "completeness", verdict)[0]
        verdict |= {"figure": gaps["G"], "interval": gaps["intervals"]["G"], "at": gaps["largest"]}
    elif verdict["test"] == "minimal":
        member = next(
            each for each in _of_trial(derived, "minimality", verdict) if each["node"] == saved["at"]
        )
        verdict |= {"figure": member["effect"], "interval": member["intervals"]["effect"], "at": saved["at"]}
    elif verdict["test"] == "better than chance":
        own = _of_trial(derived, "faithfulness", verdict)[0]
        verdict |= {"figure": own["R"], "interval": own["intervals"]["R"]}
        if verdict["threshold"]:
            rivals = _of_trial(derived, "random", verdict)[0]["circuits"]
            verdict["threshold"] = sorted(rival["R"] for rival in rivals)[-verdict["threshold"]]
    return verdict | {"outcome": saved["outcome"]}


def _claim(rows: Rows, derived: Record) -> Record:
    claim = rows.settings["claim"]
    outcomes = [
        each["outcome"]
        for each in _of_trial(derived, "verdict", claim)
        if each["test"] in ("faithful", "complete")
    ]
    passes = [outcome in ("holds", "not refuted") for outcome in outcomes]
    return claim | {"outcome": "holds" if all(passes) else "fails" if "fails" in outcomes else "undecided"}


def _comparison(rows: Rows, claim: Record, name: str, units: Jackknife) -> Record:
    model, first, empty = _three_systems(rows, claim, rows.everyone)
    other = rows.D(Label(claim["scope"], claim["replace"], "kept", circuit=name), rows.everyone)
    span, gain, errors = minus(model, empty), minus(other, first), minus(model, other)
    extra_error = [abs(error) - abs(m - f) for error, m, f in zip(errors, model, first, strict=True)]
    R, interval, recovered = mean_size(errors), units.mean_size(errors), share(minus(other, empty), span)
    limit = rows.settings["thresholds"]["faithful"] * _scale(rows, claim)
    furthest = sorted(rows.everyone, key=lambda sample: -abs(gain[sample]))[:5]
    return {
        "scope": claim["scope"],
        "replace": claim["replace"],
        "circuit": name,
        "F": mean(other),
        "R": R,
        "recovered": recovered,
        "intervals": {
            "R": interval,
            "recovered": None if recovered is None else units.ratio(minus(other, empty), span),
        },
        "faithful": _faithful(R, interval, limit),
        "differences": {"F": mean(gain), "R": R - claim["R"], "recovered": share(gain, span)},
        "difference_intervals": {
            "F": units.mean(gain),
            "R": units.mean(extra_error),
            "recovered": None if recovered is None else units.ratio(gain, span),
        },
        "most_different": [
            {"sample": i, "full": model[i], "circuit": first[i], "other": other[i]} for i in furthest
        ],
    }


def add_conclusions(rows: Rows, derived: Record) -> Record:
    units = rows.units(rows.everyone)
    derived["units"] = {"unit": rows.unit, "count": len(units.sizes)}
    _add_intervals(rows, derived)
    trials = [record for record in derived.get("faithfulness", ()) if record["by"] is None]
    for member in derived.get("minimality", ()):
        _judge_member(rows, member, _size(rows, derived))
    by_old_rules = rows.settings.get("written_as") == 2
    if "claim" in rows.settings or ("verdict" in rows.saved and "verdict" not in derived):
        found = [verdict for trial in trials for verdict in _trial_verdicts(rows, derived, trial)]
        tests = "faithful", "complete", "minimal", "better than chance"
        derived["verdict"] = [verdict for test in tests for verdict in found if verdict["test"] == test]
        if by_old_rules:
            pairs = zip(derived["verdict"], rows.saved["verdict"], strict=True)
            derived["verdict"] = [_as_recorded(derived, *pair) for pair in pairs]
        derived["claim"] = _claim(rows, derived)
    if "others" in rows.saved or "comparison" in rows.saved:
        names = [other["name"] for other in rows.saved["others"]]
        derived["comparison"] = [_comparison(rows, trial, name, units) for name in names for trial in trials]
        for record, saved in zip(
            derived["comparison"], rows.saved["comparison"] if by_old_rules else (), strict=False
        ):
            record["faithful"] = saved["faithful"]
    if "by file" in derived:
        derived["faithfulness"] += derived.pop("by file")
    return derived
