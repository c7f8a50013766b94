"""What the names in a run's rows stand for, and whether its circuit files agree with its summary."""

import re
from functools import cached_property
from itertools import combinations

from gpt2np.check.derivation import Rows
from gpt2np.circuits.nodes import parse_nodes
from gpt2np.runs.data import Record

Trial = tuple[str, str]
Member = tuple[frozenset[str], str, frozenset[str]]  # itself, its class, and the rest of its class
MOST_FOR_EVERY_SUBSET = 6
FACT = re.compile(r"replace: (zero|mean|resample)|model: .+ [0-9a-f]{16}|bos: (true|false)")


def _saved_knockouts(rows: Rows, trial: Trial) -> dict[str, str]:
    """A search's choices are taken from the summary. Rows that it leaves out show up as unused."""
    saved = next(r for r in rows.saved["completeness"] if (r["scope"], r["replace"]) == trial)
    return {found["knockout"]: found["how"] for found in saved["knockouts"]}


def _lines(text: str) -> list[tuple[str, str]]:
    """A run writes one class, or one member, on each line."""
    lines = (line for line in text.splitlines() if not (line.startswith("#") or FACT.fullmatch(line)))
    return [(name, words) for name, _, words in (line.rpartition(": ") for line in lines)]


class SavedNodes:
    def __init__(self, rows: Rows) -> None:
        self.rows, self.nodes = rows, rows.nodes
        self.members, self.size, self.whole = frozenset(self.nodes), len(self.nodes), " ".join(self.nodes)
        self.heads = {entry["node"] for entry in rows.saved["circuit"] if entry["site"] == "z"}

    def _name(self, nodes: list[str]) -> str:
        return " ".join(sorted(nodes, key=self.nodes.index))

    def figures(self) -> Record:
        """Format 1 allowed any name for a class, even scope."""
        rows, written = self.rows, []
        classes = {entry["class"] for entry in rows.saved["circuit"]}
        for name, nodes in _lines(rows.result.circuit or ""):
            if name != "scope" or name in classes:
                written += [(str(node), name or str(node), node.site) for node in parse_nodes(nodes)]
            elif nodes != rows.settings["scopes"][0]:
                rows.faults.append("circuit.txt does not have the run's scope")
        listed = [(entry["node"], entry["class"], entry["site"]) for entry in rows.saved["circuit"]]
        if sorted(listed) != sorted(written):
            rows.faults.append("circuit.txt is not the circuit in summary.json")
        return {"whole_circuit": self.whole}

    def knockouts(self, trial: Trial) -> dict[str, str]:
        if self.size <= MOST_FOR_EVERY_SUBSET:
            subsets = (K for size in range(self.size + 1) for K in combinations(self.nodes, size))
            return {" ".join(K): "subset" for K in subsets}
        return {self._name(name.split()): how for name, how in _saved_knockouts(self.rows, trial).items()}

    def knockout(self, name: str) -> frozenset[str]:
        if not self.members.issuperset(name.split()):
            self.rows.faults.append(f"the knockout {name} has nodes that circuit.txt lacks")
        return frozenset(name.split())

    def member(self, name: str) -> Member:
        class_of = {entry["node"]: entry["class"] for entry in self.rows.saved["circuit"]}
        together = frozenset(node for node in class_of if class_of[node] == class_of[name])
        return frozenset([name]), class_of[name], together - {name}

    def overlap(self, rival: str) -> int:
        return len(self.heads.intersection(self.rows.saved["circuits"][rival].split()))

    def other(self, saved: Record) -> Record:
        name = saved["name"]
        nodes = self.rows.saved["circuits"][name].split()
        lines = _lines(self.rows.result.extras[f"circuit-{name}.txt"])[1:]  # the first is the scope
        if sorted(nodes) != sorted(node for _, words in lines for node in words.split()):
            self.rows.faults.append(f"circuit-{name}.txt is not the circuit in summary.json")
        return {"name": name, "size": len(nodes), "shared": len(set(nodes) & set(self.nodes))}


def _ends(edge: str) -> tuple[str, str]:
    """The two nodes that it joins."""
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


def _connected(edges: frozenset[str]) -> int:
    links = [_ends(edge) for edge in edges]
    fed, heard = _reached("EMB", links), _reached("LOGITS", [(second, first) for first, second in links])
    return sum(sender in fed and receiver in heard for sender, receiver in links)


def _positions(edges: frozenset[str]) -> list[str]:
    return sorted(edge.partition("@")[2] for edge in edges)


class SavedEdges:
    """Edges are sets of their names here. circuit.txt is the circuit, and each name is held to it."""

    def __init__(self, rows: Rows) -> None:
        self.rows, self.whole = rows, rows.saved["whole_circuit"]
        (_, self.scope), *lines = _lines(rows.result.circuit or "")
        self.edges = self.members = frozenset(edge for _, words in lines for edge in words.split())
        self.classes = {name: frozenset(words.split()) for name, words in lines if name}
        self.size = len(self.edges)

    def _edges(self, name: str) -> frozenset[str]:
        return frozenset(self.rows.result.edges(name).names())

    def _require(self, holds: bool, fault: str) -> None:
        if not holds and fault not in self.rows.faults:
            self.rows.faults.append(fault)

    def knockout(self, name: str) -> frozenset[str]:
        edges = self._edges(name)
        self._require(edges <= self.edges, f"the knockout {name} has edges that circuit.txt lacks")
        if name.endswith("->*"):
            sent = {edge for edge in self.edges if edge.startswith(name[:-1])}
            self._require(edges == sent, f"the knockout {name} is not what that node sends in circuit.txt")
        return edges

    def _described(self, edges: frozenset[str], saved: Record) -> Record:
        nodes = {node for edge in edges for node in _ends(edge)} - {"EMB", "LOGITS"}
        weights = {edge: weight for edge, weight in saved["estimated_weights"].items() if edge in edges}
        counts = {"count": len(edges), "connected": _connected(edges), "nodes": len(nodes)}
        return counts | {"estimated_weights": weights}

    def figures(self) -> Record:
        saved, scope = self.rows.saved, self.rows.settings["scopes"][0]
        self._require(self._edges(self.whole) == self.edges, "circuit.txt is not the circuit in summary.json")
        self._require(
            scope == self.scope or scope in self.rows.result.extras,
            "circuit.txt does not have the run's scope",
        )
        names = {self.knockout(each["knockout"]): each["knockout"] for each in saved["classes"]}
        classes = [
            {"name": name, "knockout": names.get(edges), "size": len(edges)}
            for name, edges in self.classes.items()
        ]
        return {"edges": self._described(self.edges, saved["edges"]), "classes": classes}

    def knockouts(self, trial: Trial) -> dict[str, str]:
        tried = _saved_knockouts(self.rows, trial)
        distinct = set(map(self.knockout, tried))
        self._require(len(distinct) == len(tried), "completeness counts one knockout under two names")
        self._require(
            self.size > MOST_FOR_EVERY_SUBSET or len(tried) == 2**self.size, "completeness lacks some subsets"
        )
        return tried

    def member(self, name: str) -> Member:
        member = self.knockout(name)
        held = (
            (called, edges) for called, edges in self.classes.items() if member <= edges and len(member) == 1
        )
        its_class, together = next(held, (name, member))
        return member, its_class, together - member

    @cached_property
    def _overlaps(self) -> dict[str, int]:
        overlaps, seen = {}, {hash(self.edges)}
        # Under a scope that lists its edges, those outside it do the connecting.
        must_connect = all(scope["every_unit"] for scope in self.rows.saved["scopes"])
        for name in (f"random-{draw}" for draw in range(self.rows.settings["random_circuits"])):
            edges = self._edges(name)
            self._require(_positions(edges) == _positions(self.edges), f"{name} is not of the claim's size")
            self._require(not must_connect or _connected(edges) == len(edges), f"{name} is not connected")
            self._require(hash(edges) not in seen, f"{name} repeats the claim or another random circuit")
            seen.add(hash(edges))
            overlaps[name] = len(edges & self.edges)
        return overlaps

    def overlap(self, rival: str) -> int:
        return self._overlaps[rival]

    def other(self, saved: Record) -> Record:
        name = saved["name"]
        edges, lines = self._edges(name), _lines(self.rows.result.extras[f"circuit-{name}.txt"])[1:]
        written = {edge for _, words in lines for edge in words.split()}
        self._require(edges == written, f"circuit-{name}.txt is not the circuit in summary.json")
        counts = {"name": name, "size": len(edges), "shared": len(edges & self.edges)}
        return counts | {"edges": self._described(edges, saved["edges"])}


SavedCircuit = SavedNodes | SavedEdges


def saved_circuit(rows: Rows) -> SavedCircuit:
    return SavedEdges(rows) if "edges" in rows.saved else SavedNodes(rows)
