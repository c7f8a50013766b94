"""What the names in a run's rows stand for, and whether its circuit files agree with its summary."""

import re
from collections.abc import Iterable
from functools import cached_property

from gpt2np.check.derivation import Rows
from gpt2np.circuits.nodes import parse_nodes
from gpt2np.runs.data import Record

Trial = tuple[str, str]
Member = tuple[frozenset[str], str, frozenset[str]]  # the member, its class's name, and the rest of its class
MOST_FOR_EVERY_SUBSET = 6
WHOLE_MLP = re.compile(r"MLP[0-9]+(@.*)?")  # a random circuit keeps these, and draws the other members
FACT = re.compile(r"replace: (zero|mean|resample)|model: .+ [0-9a-f]{16}|bos: (true|false)")


def _lines(text: str) -> list[tuple[str, str]]:
    """Each line of a saved circuit as (class, members). A member with no class has an empty name there."""
    lines = (line for line in text.splitlines() if not (line.startswith("#") or FACT.fullmatch(line)))
    return [(name, words) for name, _, words in (line.rpartition(": ") for line in lines)]


class SavedCircuit:
    """The circuit in circuit.txt, as a set of names. Every knockout in the rows must agree with it."""

    def __init__(self, rows: Rows) -> None:
        self.rows, self.whole = rows, rows.saved["whole_circuit"]
        lines = _lines(rows.result.circuit or "")
        # Format 1 had no scope line, and allowed any name for a class, even scope.
        self.scope = None if rows.settings.get("written_as") == 1 else lines.pop(0)[1]
        self.members = frozenset(member for _, words in lines for member in words.split())
        self.classes = {name: frozenset(words.split()) for name, words in lines if name}
        self._nodes = [member for member in self.members if "->" not in member]
        self.size = len(self.members)
        self.drawn = frozenset(member for member in self.members if not WHOLE_MLP.fullmatch(member))

    def _named(self, name: str) -> frozenset[str]:
        return frozenset(self.rows.result.members(name))

    def _require(self, holds: bool, fault: str) -> None:
        if not holds and fault not in self.rows.faults:
            self.rows.faults.append(fault)

    def _described(self, members: frozenset[str], saved: Record) -> Record:
        return {}

    def figures(self) -> Record:
        saved, scope = self.rows.saved, self.rows.settings["scopes"][0]
        class_of = {member: name for name, members in self.classes.items() for member in members}
        listed = {(each["node"], each["class"], each["site"]) for each in saved["circuit"]}
        written = {(node, class_of.get(node, node), parse_nodes(node)[0].site) for node in self._nodes}
        self._require(
            listed == written and self._named(self.whole) == self.members,
            "circuit.txt is not the circuit in summary.json",
        )
        self._require(
            self.scope in (None, scope) or scope in self.rows.result.extras,
            "circuit.txt does not have the run's scope",
        )
        figures = self._described(self.members, saved)
        if "classes" in saved:
            names = {self.knockout(each["knockout"]): each["knockout"] for each in saved["classes"]}
            figures["classes"] = [
                {"name": name, "knockout": names.get(members), "size": len(members)}
                for name, members in self.classes.items()
            ]
        return figures

    def knockout(self, name: str) -> frozenset[str]:
        members = self._named(name)
        self._require(members <= self.members, f"the knockout {name} has members that circuit.txt lacks")
        if name.endswith("->*"):  # format 2 knocked out all the edges that one node sends
            sent = {edge for edge in self.members if edge.startswith(name[:-1])}
            self._require(members == sent, f"the knockout {name} is not what that node sends in circuit.txt")
        return members

    def knockouts(self, trial: Trial) -> dict[str, str]:
        """The knockouts that completeness tried, as the summary lists them.

        A knockout cannot be hidden by leaving it out, since `Rows.confirm` reports rows that nothing read.
        """
        saved = next(r for r in self.rows.saved["completeness"] if (r["scope"], r["replace"]) == trial)
        tried = {found["knockout"]: found["how"] for found in saved["knockouts"]}
        distinct = set(map(self.knockout, tried))
        self._require(len(distinct) == len(tried), "completeness counts one knockout under two names")
        self._require(
            self.size > MOST_FOR_EVERY_SUBSET or len(tried) == 2**self.size, "completeness lacks some subsets"
        )
        return tried

    def member(self, name: str) -> Member:
        member = self.knockout(name)
        held = ((called, its) for called, its in self.classes.items() if member <= its and len(member) == 1)
        its_class, together = next(held, (name, member))
        return member, its_class, together - member

    def overlap(self, rival: str) -> int:
        return len(self.drawn & self._named(rival))

    def other(self, saved: Record) -> Record:
        name = saved["name"]
        members, lines = self._named(name), _lines(self.rows.result.extras[f"circuit-{name}.txt"])[1:]
        written = {member for _, words in lines for member in words.split()}
        self._require(members == written, f"circuit-{name}.txt is not the circuit in summary.json")
        counts = {"name": name, "size": len(members), "shared": len(members & self.members)}
        return counts | self._described(members, saved)


def _ends(edge: str) -> tuple[str, str]:
    """The two nodes that an edge joins."""
    sender, receiver = edge.partition("@")[0].split("->")
    return sender, receiver.partition(".")[0]


def _reached(start: str, links: list[tuple[str, str]]) -> set[str]:
    following: dict[str, set[str]] = {}
    for first, second in links:
        following.setdefault(first, set()).add(second)
    reached, waiting = {start}, [start]
    while waiting:
        new = following.get(waiting.pop(), set()) - reached
        reached |= new
        waiting += new
    return reached


def count_connected(edges: Iterable[str]) -> int:
    """How many of these edges lie on a path from the embedding to the logits."""
    links = [_ends(edge) for edge in edges]
    fed, heard = _reached("EMB", links), _reached("LOGITS", [(second, first) for first, second in links])
    return sum(sender in fed and receiver in heard for sender, receiver in links)


def _positions(edges: frozenset[str]) -> list[str]:
    return sorted(edge.partition("@")[2] for edge in edges)


class SavedEdges(SavedCircuit):
    """A circuit of edges, for which the counts of connected edges and the random circuits are checked too."""

    def _described(self, edges: frozenset[str], saved: Record) -> Record:
        nodes = {node for edge in edges for node in _ends(edge)} - {"EMB", "LOGITS"}
        weights = {
            edge: weight for edge, weight in saved["edges"]["estimated_weights"].items() if edge in edges
        }
        counts = {"count": len(edges), "connected": count_connected(edges), "nodes": len(nodes)}
        return {"edges": counts | {"estimated_weights": weights}}

    @cached_property
    def _overlaps(self) -> dict[str, int]:
        overlaps, seen = {}, {hash(self.members)}
        # If the scope is a list, edges outside it stay live, so a random circuit need not connect by itself.
        must_connect = all(scope["every_unit"] for scope in self.rows.saved["scopes"])
        for name in (f"random-{draw}" for draw in range(self.rows.settings["random_circuits"])):
            edges = self._named(name)
            self._require(_positions(edges) == _positions(self.members), f"{name} is not of the claim's size")
            self._require(
                not must_connect or count_connected(edges) == len(edges), f"{name} is not connected"
            )
            self._require(hash(edges) not in seen, f"{name} repeats the claim or another random circuit")
            seen.add(hash(edges))
            overlaps[name] = len(edges & self.members)
        return overlaps

    def overlap(self, rival: str) -> int:
        return self._overlaps[rival]


def saved_circuit(rows: Rows) -> SavedCircuit:
    return SavedEdges(rows) if "edges" in rows.saved else SavedCircuit(rows)
