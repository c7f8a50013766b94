"""What a saved row's label means, read from a run's records and never from the conditions that were run."""

from functools import cache, cached_property, lru_cache

import numpy as np

from gpt2np.circuits.edge_text import is_edge_scope, parse_edge_scope
from gpt2np.circuits.edges import Edges
from gpt2np.circuits.grammar import read_listing
from gpt2np.circuits.graph_file import GRAPH_FILE, parse_graph
from gpt2np.circuits.nodes import Nodes, parse_nodes, parse_scope
from gpt2np.reference import Pass, Tokens, pool
from gpt2np.runs.data import Record, ResultData
from gpt2np.runs.table import Label


class Labels:
    def __init__(self, result: ResultData) -> None:
        self.result, self.config = result, result.config
        self.scope, self.meaning = cache(self._scope), lru_cache(32)(self._meaning)

    def _meaning(self, label: Label) -> Pass:
        corrupt = label.system == "corrupt"
        if label.replace == "none":
            return Pass(corrupt=corrupt)
        to = self.result.settings.get("to")
        return Pass(
            scope=self.scope(label.scope),
            circuit=self.circuit(label.circuit) if label.system == "kept" else None,
            knockout=self.parts(label.knockout),
            replacement=label.replace,
            corrupt=corrupt,
            receivers=None if to is None else parse_nodes("" if to == "logits" else to),
        )

    def _scope(self, name: str) -> Nodes | Edges:
        text = self.result.extras.get(name, name)  # a long list goes by the name of its file
        return (parse_edge_scope if is_edge_scope(text) else parse_scope)(text, self.config).parts

    @cached_property
    def _of_edges(self) -> bool:
        return isinstance(self.scope(self.result.settings["scopes"][0]), Edges)

    @cached_property
    def _own_members(self) -> list[str]:
        """The summary lists a circuit's nodes, and circuit.txt its edges."""
        listed = [entry["node"] for entry in self.result.summary["circuit"]]
        return listed or [word for _, word in read_listing(self.result.circuit or "").members]

    def parts(self, name: str) -> Nodes | Edges:
        """The members of a knockout or a circuit. `name` lists them, or is a short name such as `set-3`."""
        if name == self.result.summary.get("whole_circuit"):
            name = " ".join(self._own_members)
        if self._of_edges:
            return self.result.edges(name)
        return parse_nodes(" ".join(self.result.members(name)))

    def circuit(self, name: str = "") -> Nodes | Edges:
        """The run's own circuit, or another that its rows name."""
        if "points" in self.result.summary:
            return self._top_edges(name)
        return self.parts(name or self.result.summary["whole_circuit"])

    @cached_property
    def _ranking(self) -> tuple[Edges, np.ndarray]:
        scope = self.scope(self.result.settings["scopes"][0])
        assert isinstance(scope, Edges)
        scores = parse_graph(self.result.extras[GRAPH_FILE], GRAPH_FILE, self.config).by_edge()
        return scope, np.array([scores.get(edge, 0.0) for edge in scope])

    def _top_edges(self, name: str) -> Edges:
        """A curve's circuit, such as `signed-0.01`, `absolute-0.5-with-ties` or `empty`."""
        edges, scores = self._ranking
        if name == "empty":
            return edges.take([])
        order, share, *with_ties = name.split("-")
        values = scores if order == "signed" else np.abs(scores)
        ranked, count = np.argsort(-values, kind="stable"), int(float(share) * len(values))
        if f"{order}-{share}" not in self.result.settings.get("tied", ()):
            return edges.take(ranked[:count])
        tied = values[ranked[count]]
        return edges.take(np.flatnonzero(values >= tied if with_ties else values > tied))

    def pool(self, sample: int) -> tuple[Tokens, ...]:
        """In a search, no dev prompt's mean may draw on a reference that belongs to the test prompts."""
        prompts, references, prompt = self.result.prompts, self.result.references, self.result.prompts[sample]
        if "split_by" in self.result.settings and len(self._dev_references) < len(references):
            is_dev = prompt["split"] == "dev"
            prompts = [each for each in prompts if (each["split"] == "dev") == is_dev]
            references = self._dev_references if is_dev else references
        return tuple(pool(prompt, prompts, references, self._references_are_pairs))

    @cached_property
    def _references_are_pairs(self) -> bool:
        pairs = {tuple(prompt.get("corrupt_ids", ())) for prompt in self.result.prompts}
        return all(tuple(each["token_ids"]) in pairs for each in self.result.references)

    @cached_property
    def _dev_references(self) -> list[Record]:
        texts: dict[str, set[Tokens]] = {"dev": set(), "test": set()}
        if "--reference" in self.result.info["command"].split():
            for prompt in self.result.prompts:
                texts[prompt["split"]] |= {tuple(prompt["token_ids"]), tuple(prompt.get("corrupt_ids", ()))}
        only_test = texts["test"] - texts["dev"]
        return [
            each
            for each in self.result.references
            if each.get("split") != "test" and tuple(each["token_ids"]) not in only_test
        ]
