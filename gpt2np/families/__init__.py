"""The families of models. Each file has a family's settings, its tensors' names and its block.

A block is given the ops that it is written in: `model.ops`, which are fast and can be planned, or
`model.plain_ops`, which are the bare formulas. So a config can be judged without loading any kernel.
"""

from types import ModuleType

from gpt2np.families import gpt2, llama, neox

# By the model_type of config.json.
FAMILIES: dict[str, ModuleType] = {
    "gpt2": gpt2,
    "gpt_neox": neox,
    "llama": llama,
    "qwen2": llama,
    "qwen3": llama,
}
