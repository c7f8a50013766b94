"""Path patching, as in Wang et al. (2022)."""

from gpt2np.checkpoint.config import Config
from gpt2np.circuits.nodes import Node, Nodes, parse_nodes, require_in_model
from gpt2np.engine.edits import Condition, Edit
from gpt2np.errors import InputError

HEAD_INPUTS = ("q", "k", "v")


def parse_receivers(to: str | None, config: Config) -> Nodes:
    """None for the logits."""
    if to is None or to.strip().lower() == "logits":
        return ()
    receivers = parse_nodes(to)
    if not receivers or any(node.site not in (*HEAD_INPUTS, "mlp") for node in receivers):
        raise InputError("--to takes logits, or receivers such as L9H9.q@END, L8H6.v@S2, L9H9.k or MLP10@END")
    require_in_model(receivers, config)
    return receivers


def path_patch(
    sender: Node, source: str | Condition, base: Condition, heads: Nodes, receivers: Nodes
) -> Condition:
    """The base run, with the sender's change carried only to the receivers or, with none, to the logits."""
    # Every other head keeps its value from the base run; MLPs and norms recompute. A query, key, value or
    # pattern acts through its own head, so that one recomputes too.
    own_head = (
        [Node("z", sender.layer, sender.head, None)] if sender.site in (*HEAD_INPUTS, "pattern") else []
    )
    direct_paths = Condition(Edit(heads, base, spare=own_head), Edit([sender], source), corrupt=base.corrupt)
    if not receivers:
        return direct_paths
    inputs = [node._replace(site="mlp_in") if node.site == "mlp" else node for node in receivers]
    return Condition(Edit(inputs, direct_paths), corrupt=base.corrupt)
