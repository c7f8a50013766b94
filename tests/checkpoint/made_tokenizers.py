"""Small tokenizers that follow the rules of the families whose own files are not used in the tests."""

import functools
import json
import tempfile
from pathlib import Path

import gpt2np
from gpt2np.checkpoint.locate import locate
from gpt2np.prompts.tasks import IOI_NAMES
from tests.tiny import FAMILIES

CONFIG = FAMILIES["llama"] | {"vocab_size": 50264, "max_position_embeddings": 1024}
NAMES = [*IOI_NAMES["dev"][:20], *IOI_NAMES["test"][:20]]
WORDS = ["When", "and", "left", "waved", "to", "the", "year", *NAMES]
SPACE = "\u2581"
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}


def _special(index, content):
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {"id": index, "content": content, "special": True} | flags


def _adding_first(*tokens):
    first = [{"SpecialToken": {"id": token["content"], "type_id": 0}} for token in tokens]
    one, other = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    special = {t["content"]: {"id": t["content"], "ids": [t["id"]], "tokens": [t["content"]]} for t in tokens}
    template = {"single": [*first, one], "pair": [*first, one, other], "special_tokens": special}
    return {"type": "TemplateProcessing"} | template


def sentencepiece(legacy=False, added_first=1):
    """Llama 2's rules. Older files put the space first with a normaliser, and newer ones as they split."""
    special = [_special(index, content) for index, content in enumerate(["<unk>", "<s>", "</s>"])]
    entries = [*(token["content"] for token in special), *(f"<0x{byte:02X}>" for byte in range(256))]
    merges = dict.fromkeys((SPACE + word[:n], word[n]) for word in WORDS for n in range(len(word)))
    entries += [SPACE, *map(chr, range(33, 127)), *map("".join, merges)]
    vocabulary = {entry: index for index, entry in enumerate(entries)}
    model = {"type": "BPE", "vocab": vocabulary, "merges": list(map(" ".join, merges)), "byte_fallback": True}
    spaces = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE}
    normaliser = {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": SPACE}, spaces]}
    splitter = {"type": "Metaspace", "replacement": SPACE, "prepend_scheme": "first", "split": False}
    tokenizer = {"version": "1.0", "added_tokens": special, "model": model | {"unk_token": "<unk>"}}
    tokenizer |= {"normalizer": normaliser} if legacy else {"pre_tokenizer": splitter}
    tokenizer["post_processor"] = _adding_first(*special[1 : 1 + added_first])
    settings = {"bos_token": "<s>", "eos_token": "</s>", "add_bos_token": True, "add_prefix_space": True}
    return {"tokenizer.json": tokenizer, "tokenizer_config.json": settings}


def _gpt2s_vocabulary(digits, last):
    """With numbers cut into groups of so many digits, and `last` in place of <|endoftext|>."""
    tokenizer = json.loads(locate("gpt2", weights=False).paths["tokenizer.json"].read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary[last] = vocabulary.pop("<|endoftext|>")
    pattern = rf" ?\p{{L}}+|\p{{N}}{{1,{digits}}}| ?[^\s\p{{L}}\p{{N}}]+|\s+(?!\S)|\s+"
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    splitter = {"type": "Sequence", "pretokenizers": [split, BYTE_LEVEL]}
    return tokenizer | {"pre_tokenizer": splitter, "added_tokens": [_special(50256, last)]}


def llama3():
    tokenizer = _gpt2s_vocabulary(3, "<|begin_of_text|>")
    tokenizer["added_tokens"].append(_special(50257, "<|end_of_text|>"))
    steps = [BYTE_LEVEL, _adding_first(tokenizer["added_tokens"][0])]
    tokenizer["post_processor"] = {"type": "Sequence", "processors": steps}
    settings = {"bos_token": "<|begin_of_text|>", "eos_token": "<|end_of_text|>"}
    return {"tokenizer.json": tokenizer, "tokenizer_config.json": settings}


def qwen():
    tokenizer = _gpt2s_vocabulary(1, "<|endoftext|>") | {"normalizer": {"type": "NFC"}}
    settings = {"bos_token": None, "unk_token": None, "eos_token": "<|endoftext|>", "add_bos_token": False}
    return {"tokenizer.json": tokenizer, "tokenizer_config.json": settings}


def write(folder, contents):
    for name, content in contents.items():
        (folder / name).write_text(json.dumps(content))
    return folder


PUBLISHED = {"pythia": "EleutherAI/pythia-70m", "smollm2": "HuggingFaceTB/SmolLM2-135M"}
MADE = {
    "llama2": sentencepiece,
    "llama2 legacy": functools.partial(sentencepiece, legacy=True),
    "llama3": llama3,
    "qwen": qwen,
}
KINDS, ADDING_BOS = [*PUBLISHED, *MADE], ["llama2", "llama2 legacy", "llama3"]
_SCRATCH = tempfile.TemporaryDirectory()


@functools.cache
def place_of(kind):
    """A hub name, or a folder with a config and a tokenizer."""
    if kind in PUBLISHED:
        return PUBLISHED[kind]
    return write(Path(tempfile.mkdtemp(dir=_SCRATCH.name)), MADE[kind]() | {"config.json": CONFIG})


@functools.cache
def tokenizer_of(kind):
    return gpt2np.load_tokenizer(place_of(kind))
