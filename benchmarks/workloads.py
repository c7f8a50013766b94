"""What is timed, and against whom."""

from typing import NamedTuple

GPT2, SMOLLM2 = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"
PYTHIA_70M, PYTHIA_160M = "EleutherAI/pythia-70m", "EleutherAI/pythia-160m"


class Workload(NamedTuple):
    title: str
    peers: tuple[str, ...] = ("lens",)
    share: int = 3  # how many of its conditions a peer runs; the time is scaled to all its passes
    model: str = GPT2
    extra_repeats: int = 1


PEERS = {
    "lens": "TransformerLens",
    "hooks": "Transformers with hooks",
    "tuned": "hand-tuned PyTorch",
    "plain": "Transformers",
}

WORKLOADS = {
    "study": Workload("The study's 7,936 passes", ("lens", "hooks", "tuned"), share=31),
    "leave-one-out": Workload("26-head circuit and its leave-one-outs", extra_repeats=2),
    "sweep-end": Workload("144 heads swept at END"),
    "paths": Workload("144 heads path-patched from END"),
    "sweep-all": Workload("144 heads swept at every position at once"),
    "completeness": Workload("Completeness with a greedy search"),
    "search": Workload("Search to 10 heads at END"),
    "forward-256x15": Workload("Forward pass, 256 x 15 tokens", ("plain",)),
    "forward-1x1024": Workload("Forward pass, 1 x 1,024 tokens", ("plain",), extra_repeats=3),
    "forward-1x15": Workload("Forward pass, 1 x 15 tokens", ("plain",), extra_repeats=10),
    "sentences": Workload("END sweep, 40 unrelated sentences of mixed length"),
    "passages": Workload("END sweep, 4 prompts of 300 tokens"),
    "one-prompt": Workload("One prompt, 144 heads at each of 15 positions", share=30),
    "distilgpt2": Workload("END sweep, distilgpt2", model="distilbert/distilgpt2"),
    "gpt2-medium": Workload("END sweep, gpt2-medium", model="openai-community/gpt2-medium", share=2),
    "pythia-70m": Workload("END sweep, pythia-70m", model=PYTHIA_70M, share=5, extra_repeats=2),
    "smollm2": Workload("END sweep, SmolLM2-135M", model=SMOLLM2, share=4),
}
