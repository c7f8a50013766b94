"""The circuit's diagram. Its geometry is read from the SVG, as a viewer would read it."""

import random
import re
import shutil
import subprocess
import sys
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pygraphviz
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpt2np
from gpt2np.circuits.edge_text import parse_edges
from gpt2np.circuits.edges import Edges, Graph
from gpt2np.circuits.nodes import parse_nodes
from gpt2np.prompts.positions import parse_position
from gpt2np.show.report.drawing import as_svg
from gpt2np.show.report.edge_diagram import KINDS, MOST_EDGES, MOST_LANES, edge_diagram, how_many_fit
from gpt2np.show.report.node_diagram import node_diagram
from tests.tiny import RECORDS, cli

SVG = "{http://www.w3.org/2000/svg}"
TINY, GPT2, DEEP, PARALLEL = Graph(3, 4), Graph(12, 12), Graph(30, 9), Graph(6, 8, parallel=True)
CHAIN = "EMB->L0H1.v L0H1->MLP1 EMB->MLP1 MLP1->L2H0.q L2H0->LOGITS EMB->LOGITS"
AWKWARD = ['a "b" \\N \\G \\l', "<b>&amp;</b>", "end\\", "{x|y} <p>", "\N{GREEK SMALL LETTER ALPHA} ]];"]


def drawn(graph, names, weights=None):
    circuit = Edges.of(graph, parse_edges(names, graph))
    names = names[: how_many_fit(names, graph)]
    return edge_diagram("t", names, weights or [0] * len(names), names, circuit)


def some_edges(graph, count, seed):
    every = Edges.every(graph) | Edges.every(graph, parse_position("END"))
    rng = random.Random(seed)
    return rng.sample(every.take(rng.sample(range(len(every)), count)).names(), count)


def shapes(svg, kind):
    groups = ElementTree.fromstring(svg).findall(f".//{SVG}g[@class='{kind}']")
    return {group.find(f"{SVG}title").text.partition(":")[0]: group for group in groups}


def boxes(svg):
    """Left, top, right and bottom, by name."""
    found = {}
    for name, group in shapes(svg, "node").items():
        if (rectangle := group.find(f"{SVG}rect")) is not None:
            x, y, width, height = (float(rectangle.get(key)) for key in ("x", "y", "width", "height"))
            found[name] = np.array([x, y, x + width, y + height])
    return found


def points_along(edge):
    """[point, 2], ending at the arrow's tip."""
    pairs = [pair.split(",") for pair in re.findall(r"[-\d.]+,[-\d.]+", edge.find(f"{SVG}path").get("d"))]
    p, t = np.array(pairs, float)[:, None], np.linspace(0, 1, 40)[:, None]
    curve = (
        (1 - t) ** 3 * p[:-1:3]
        + 3 * (1 - t) ** 2 * t * p[1::3]
        + 3 * (1 - t) * t**2 * p[2::3]
        + t**3 * p[3::3]
    )
    tip = edge.find(f"{SVG}polygon").get("points").split()[0].split(",")
    return np.vstack([curve.reshape(-1, 2), np.array(tip, float)])


def inside(points, box, margin):
    return ((points >= box[:2] - margin) & (points <= box[2:] + margin)).all(axis=-1)


def faults(svg):
    """Lines that touch any box but their own two, or miss those, and boxes that overlap."""
    places, found = boxes(svg), []
    for name, edge in shapes(svg, "edge").items():
        tail, head = re.match(r"(\w+)->(\w+)", name).groups()
        points, half = points_along(edge), float(edge.find(f"{SVG}path").get("stroke-width")) / 2
        touched = {box for box, place in places.items() if inside(points, place, half).any()}
        meets = inside(points[0], places[tail], 0.1) and inside(points[-1], places[head], 0.1)
        if touched != {tail, head} or not meets:
            found.append(name)
    return found + [(a, b) for a, b in combinations(places, 2) if overlap(places[a], places[b])]


def overlap(a, b):
    return (np.minimum(a[2:], b[2:]) > np.maximum(a[:2], b[:2])).all()


@settings(max_examples=25)
@given(st.sampled_from([TINY, GPT2, DEEP, PARALLEL]), st.integers(1, 70), st.integers())
def test_a_line_touches_its_own_two_boxes_and_no_other(graph, count, seed):
    names = some_edges(graph, count, seed)
    svg = as_svg(drawn(graph, names, [0.7**rank for rank in range(count)]))
    assert shapes(svg, "edge").keys() == set(names)
    assert faults(svg) == []


@pytest.mark.parametrize("text", ["EMB->LOGITS", "EMB->LOGITS@END EMB->LOGITS@S2", "L0H0->L2H1.k", CHAIN])
def test_the_smallest_circuits_are_drawn_with_a_place_for_each_line(text):
    drawing = drawn(TINY, text.split())
    assert faults(as_svg(drawing)) == []
    assert len({line.curve[-1] for line in drawing.lines}) == len(text.split())


def test_a_line_through_a_box_would_be_found():
    drawing = drawn(TINY, CHAIN.split())
    box = next(box for box in drawing.boxes if box.name == "MLP1")
    lines = [
        line._replace(curve=[(box.left + 5, y) for _, y in line.curve])
        if line.note == "EMB->LOGITS"
        else line
        for line in drawing.lines
    ]
    assert faults(as_svg(drawing._replace(lines=lines))) == ["EMB->LOGITS"]


def test_the_diagram_tells_q_k_and_v_apart_and_draws_a_larger_effect_wider():
    weights = {"EMB->L1H2.q": 1.0, "L1H2->LOGITS": 0.5, "EMB->L1H2.k": 0.2, "L0H0->L1H2.v": 0.01}
    lines = {line.note: line for line in drawn(TINY, list(weights), list(weights.values())).lines}
    q, _, k, v = (lines[name] for name in weights)
    assert [line.colour for line in (q, k, v)] == [KINDS[letter][0] for letter in "qkv"]
    assert q.width > k.width > v.width
    assert q.curve[-1][0] < k.curve[-1][0] < v.curve[-1][0]
    assert (q.dashed, v.dashed) == (False, True)


@pytest.mark.parametrize(("graph", "level"), [(GPT2, False), (PARALLEL, True)])
def test_an_mlp_is_level_with_its_layers_heads_only_in_a_parallel_block(graph, level):
    places = boxes(as_svg(drawn(graph, ["L1H0->L2H3.q", "MLP1->L2H3.k"])))
    assert (places["L1H0"][1] == places["MLP1"][1]) == level
    assert places["EMB"][1] < places["L1H0"][1] <= places["MLP1"][1] < places["L2H3"][1]


@pytest.mark.parametrize("graph", [GPT2, DEEP])
def test_a_large_circuit_is_shown_by_its_strongest_edges_and_says_so(graph):
    names = some_edges(graph, 5000, 0)
    drawing = drawn(graph, names, [1 / rank for rank in range(1, 5001)])
    count = len(drawing.lines)
    assert 80 < count <= MOST_EDGES
    assert drawing.width < 800  # which prints on A4 with labels of over 6 pt
    assert sum((len(line.curve) - 4) // 6 for line in drawing.lines) <= MOST_LANES
    assert {line.note for line in drawing.lines} == set(names[:count])
    assert f"Only the strongest {count} of 5,000 edges" in as_svg(drawing)
    assert faults(as_svg(drawing)) == []


def of_nodes(classes):
    members = {node: name for name, text in classes.items() for node in parse_nodes(text)}
    positions = {node.position: [str(node.position)] for node in members}
    colours = dict.fromkeys(classes, "#0072B2")
    return node_diagram("t", list(members), list(members.values()), colours, [*map(str, members)], positions)


def test_heads_stand_by_layer_and_position_inside_the_panels_of_their_classes(runs, tmp_path):
    gpt2np.write_figures(runs["greedy"], tmp_path)
    svg = (tmp_path / "circuit.svg").read_text("utf-8")
    places = boxes(svg)
    assert places["L1H1@S1+1"][1] < places["L0H0@S2"][1] < places["L2H0@END"][1] < places["L0H2"][1]
    assert places["L0H0@S2"][0] == places["MLP0"][0] < places["L1H1@S1+1"][0] < places["L2H3@END"][0]
    assert {"S1+1", "\u201cleft\u201d", "early", "late"} <= set(ElementTree.fromstring(svg).itertext())


@given(st.integers(1, 60), st.integers(1, 30), st.integers())
@settings(max_examples=25)
def test_each_node_lies_in_a_panel_of_its_own_class_and_of_no_other(count, layers, seed):
    rng, names = random.Random(seed), ["", "a", "b", "a rather long name for a class", "W" * 60]
    spellings = ["L{}H{}@END", "L{}H{}@S2", "MLP{}.n{}@END", "L{}H{}"]
    class_of = {
        rng.choice(spellings).format(rng.randrange(layers), rng.randrange(4)): rng.choice(names)
        for _ in range(count)
    }
    drawing = of_nodes({name: " ".join(n for n in class_of if class_of[n] == name) for name in names})
    corners = {
        box: np.array([box.left, box.top, box.left + box.width, box.top + box.height])
        for box in map(hashable, drawing.boxes)
    }
    assert {box.name for box in corners} - {""} == class_of.keys()
    for box in (box for box in corners if box.name):
        around = [other.note for other in corners if other != box and overlap(corners[box], corners[other])]
        assert around == ([f"The class {class_of[box.name]}"] if class_of[box.name] else [])
    assert drawing.width < 700


def hashable(box):
    return box._replace(members=())


def test_thousands_of_neurons_are_a_box_for_each_layer_and_a_few_are_named():
    many = " ".join(f"MLP{layer}.n{index}@END" for layer in (8, 10) for index in range(2000))
    drawing = of_nodes({"": f"{many} MLP11.n2326@END L9H1@END"})
    assert sorted(box.text for box in drawing.boxes if box.members) == ["2,000", "2,000", "9.1", "n2326"]
    assert sorted(index for box in drawing.boxes for index in box.members) == list(range(4002))


@pytest.fixture(scope="module")
def audits(tiny, tmp_path_factory):
    classes = "\n".join(f"{name}: L{i % 3}H{i // 3}@END L2H3@{i}" for i, name in enumerate(AWKWARD))
    options = {"tests": "faithfulness", "replace": "resample"}
    return {
        "nodes": gpt2np.audit(tiny, RECORDS, classes, out=tmp_path_factory.mktemp("run"), **options),
        "edges": gpt2np.audit(
            tiny, RECORDS, CHAIN, compare="EMB->LOGITS", out=tmp_path_factory.mktemp("run"), **options
        ),
    }


def test_the_report_command_writes_each_circuit_as_svg_pdf_and_dot(audits, tmp_path):
    folder = tmp_path / "new" / "figures"
    assert cli("report", audits["edges"].folder, "--figures", folder).exit_code == 0
    names = {f"{stem}.{suffix}" for stem in ("circuit", "circuit-B") for suffix in ("svg", "pdf", "dot")}
    assert {path.name for path in folder.iterdir()} == names
    assert shapes((folder / "circuit.svg").read_text("utf-8"), "edge").keys() == set(CHAIN.split())
    assert (folder / "circuit.pdf").read_bytes().startswith(b"%PDF")
    graph = pygraphviz.AGraph(filename=str(folder / "circuit.dot"))
    assert sorted(graph.edges()) == sorted(re.findall(r"(\w+)->(\w+)", CHAIN))
    # Whoever runs `dot` on the file gets our places, and not a new layout.
    assert graph.draw(format="plain", prog="dot") == graph.draw(format="plain", prog="nop2")


def test_a_class_name_stays_text_in_every_format(audits, tmp_path):
    svg, pdf, dot = gpt2np.write_figures(audits["nodes"], tmp_path)
    pictures = svg.read_bytes(), pygraphviz.AGraph(filename=str(dot)).draw(format="svg", prog="dot")
    texts = [
        "".join(text.text for text in ElementTree.fromstring(each).iter(f"{SVG}text")) for each in pictures
    ]
    if shutil.which("pdftotext"):
        texts.append(subprocess.check_output(["pdftotext", "-raw", pdf, "-"], encoding="utf-8"))
    for text in texts:
        assert [name for name in AWKWARD if "".join(name.split()) not in "".join(text.split())] == []


def test_figures_are_refused_with_the_cause(audits, runs, tmp_path):
    (tmp_path / "file").touch()
    for run, folder, cause in (
        (runs["sweep"], tmp_path / "figures", "no circuit to draw"),
        (audits["edges"], tmp_path / "file", "cannot write figures"),
        (audits["edges"], "", "name the folder"),
    ):
        done = cli("report", run.folder, "--figures", folder)
        assert (done.exit_code, cause in done.stderr) == (2, True)
    assert not (tmp_path / "figures").exists()


def test_without_graphviz_the_page_lacks_only_the_diagram_of_edges(audits, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    page = gpt2np.write_report(audits["edges"], tmp_path).read_text("utf-8")
    assert ("needs Graphviz" in page, 'class="diagram"' in page, "L2H0-&gt;LOGITS" in page) == (
        True,
        False,
        True,
    )
    assert 'class="diagram"' in gpt2np.write_report(audits["nodes"], tmp_path).read_text("utf-8")
    with pytest.raises(gpt2np.InputError, match="pygraphviz"):
        gpt2np.write_figures(audits["edges"], tmp_path)
