from pathlib import Path

import click
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpt2np import InputError, parse_nodes, read_circuit
from gpt2np.circuits.nodes import spell
from gpt2np.cli import main
from tests.tiny import cli


def classes(source):
    return {name: spell(nodes) for name, nodes in read_circuit(source).classes.items()}


@pytest.mark.parametrize(
    "text",
    [
        "copy: L2H1@END L2H3@END, late helper: L7H0@END",
        "copy: L2H1@END, L2H3@END; late helper: L7H0@END",
        "copy:\n  L2H1@END\n  # another\n  2.3@end\nlate  helper: a7.h0@END",
    ],
)
def test_classes_may_share_a_line_or_head_several(text):
    assert classes(text) == {"copy": "L2H1@END L2H3@END", "late helper": "L7H0@END"}


def test_an_empty_line_ends_a_class_that_heads_lines():
    assert classes("copy:\nL2H1\n\nMLP3") == {"copy": "L2H1", "MLP3": "MLP3"}


@pytest.mark.parametrize(
    "text",
    [
        "L4H2,1.5",
        "L4H2 0.3\nL5H1 0.2",
        "MLP2,1.5",
        "4.2@END 1.5",
        "L4H2\n1.5",
        "4.2,1.5\n5.1,0.7",
        "1.5;L4H2",
    ],
)
def test_a_score_is_never_read_as_a_head(text):
    with pytest.raises(InputError, match="could be a score"):
        read_circuit(text)


@pytest.mark.parametrize(
    "text", ["L4H2: 1.5", "4.2: 1.5", "a: L1H1 b: L2H2", "MLP0 helpers: L1H1", "x@END: L2H2"]
)
def test_a_class_name_is_never_a_node(text):
    with pytest.raises(InputError, match="never a node"):
        read_circuit(text)


def test_bare_numbers_are_heads_among_their_like():
    assert spell(read_circuit("movers: 4.2 5.10\n3.0\nMLP0").nodes) == "L4H2 L5H10 L3H0 MLP0"
    for text in ("0.05", "L4H2,1.5"):
        with pytest.raises(InputError):
            parse_nodes(text)


@st.composite
def members(draw):
    """A node's canonical name, and a way to write it."""
    layer, head = draw(st.integers(0, 11)), draw(st.integers(0, 11))
    at = draw(st.sampled_from(["", "", "@END", "@S1+1", "@3", "@S2..END"]))
    if draw(st.integers(0, 4)) == 0:
        return f"MLP{layer}{at}", draw(st.sampled_from(["MLP{}", "m{}"])).format(layer) + at
    spelling = draw(st.sampled_from(["L{}H{}", "l{}h{}", "L{}.H{}", "a{}.h{}", "{}.{}"]))
    return f"L{layer}H{head}{at}", spelling.format(layer, head) + at.lower()


GAPS = st.sampled_from([" ", ",", ", ", "; ", "\t", "\n", "\r\n", "\n\n", "  # a note: L11H11\n"])
NAMES = st.sampled_from(["", "", "", "mover: ", "name mover:", "step 2: ", "a, b: ", "S2 heads:\n", "bos: "])


@settings(max_examples=400)
@given(st.lists(st.tuples(NAMES, members(), GAPS), min_size=1, max_size=6))
def test_text_reads_back_to_exactly_the_nodes_written_or_is_refused(parts):
    text = "".join(name + written + gap for name, (_, written), gap in parts)
    try:
        circuit = read_circuit(text)
    except InputError:
        assert any(name or written[0].isdigit() for name, (_, written), _ in parts)
        return
    assert sorted(map(str, circuit.nodes)) == sorted({node for _, (node, _), _ in parts})
    again = read_circuit(str(circuit))
    assert (again, again.nodes) == (circuit, circuit.nodes)


@settings(max_examples=200)
@given(
    st.lists(st.tuples(members(), st.floats(-12, 12)), min_size=2, max_size=4),
    st.sampled_from(["{0},{1}", "{0}: {1}", "{0}\t{1}", "{1} {0}", "{0} ({1})", "{0}={1}", "{0};{1};{1}"]),
    st.sampled_from([".1f", ".2f", ".0f"]),
)
def test_a_table_of_nodes_and_scores_is_refused(rows, layout, digits):
    with pytest.raises(InputError):
        read_circuit("\n".join(layout.format(written, f"{score:{digits}}") for (_, written), score in rows))


def test_a_circuit_file_carries_its_scope():
    circuit = read_circuit("Scope: heads@END, mlps\nL1H1@END")
    assert circuit.scope == "heads@END,mlps"
    assert read_circuit(str(read_circuit("study"))).scope == "heads@END"
    with pytest.raises(InputError, match="one scope"):
        read_circuit("scope: heads\nscope: mlps\nL1H1")


def test_a_stored_search_gives_the_scope_in_its_comment():
    folder = Path(__file__).parents[1] / "stored_runs/format-1/search"
    assert read_circuit(folder / "circuit.txt").scope == read_circuit(str(folder)).scope == "heads@END"


def test_a_circuit_may_be_a_list():
    assert classes(["a: L1H1 L1H2", *parse_nodes("MLP0@END")]) == {"a": "L1H1 L1H2", "MLP0@END": "MLP0@END"}


def flags_with_one_value():
    for name, command in main.commands.items():
        for flag in command.params:
            if isinstance(flag, click.Option) and not (flag.multiple or flag.is_flag):
                yield name, flag.opts[0]


def test_no_command_drops_a_flag_that_is_given_twice():
    assert ("sweep", "--nodes") in flags_with_one_value()
    for command, flag in flags_with_one_value():
        done = cli(command, flag, "1", f"{flag}=2")
        assert (done.exit_code, done.stderr) == (2, f"error: {flag} is given 2 times, and takes one value\n")
