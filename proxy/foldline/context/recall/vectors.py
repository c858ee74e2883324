"""Word vectors from WordLlama's static embeddings, which ship in its package. They know English best."""

import functools
import importlib.util
import re
from pathlib import Path

import msgspec
import numpy as np
import tiktoken
from numpy.typing import NDArray
from safetensors import safe_open

DIMENSIONS = 128  # The model is trained so that its first dimensions stand alone.

_USED = re.compile("▁?[a-z]*")  # The pieces of lower-case words.


class _Model(msgspec.Struct):
    vocab: dict[str, int]


class _Tokenizer(msgspec.Struct):
    model: _Model


def has_vector(word: str) -> bool:
    return 1 < len(word) < 25 and word.isascii() and word.isalpha()


def vectors_of(words: list[str]) -> NDArray[np.float32]:
    """A row for each word that `has_vector`. A row is longer where its word says more."""
    encoding, table = _loaded()
    pieces = [encoding.encode_ordinary(f" {word}") for word in words]
    starts = np.cumsum([0, *map(len, pieces)])[:-1]
    rows = table[[piece for word in pieces for piece in word]].astype(np.float32)
    return np.add.reduceat(rows, starts) if words else rows


def sums_of(runs: list[list[str]]) -> NDArray[np.float32]:
    """A row for each run of words: the sum of the vectors that they have."""
    encoding, table = _loaded()
    rows = np.zeros((len(runs), DIMENSIONS), np.float32)
    for row, run in zip(rows, runs, strict=True):
        if pieces := encoding.encode_ordinary(" ".join(["", *filter(has_vector, run)])):
            table.take(pieces, axis=0).sum(axis=0, dtype=np.float32, out=row)
    return rows


@functools.cache
def _loaded() -> tuple[tiktoken.Encoding, NDArray[np.float16]]:
    """tiktoken splits words as the model's own tokenizer does, and loads without holding up other threads as long."""
    spec = importlib.util.find_spec("wordllama")
    assert spec and spec.origin
    folder = Path(spec.origin).parent
    text = (folder / "tokenizers" / "l2_supercat_tokenizer_config.json").read_bytes()
    vocabulary = msgspec.json.decode(text, type=_Tokenizer).model.vocab
    ranks = {piece.replace("▁", " ").encode(): rank for piece, rank in vocabulary.items() if _USED.fullmatch(piece)}
    with safe_open(folder / "weights" / "l2_supercat_256.safetensors", framework="np") as weights:
        table = weights.get_slice("embedding.weight")[:, :DIMENSIONS]
    return tiktoken.Encoding("wordllama", pat_str=r" ?[a-z]+", mergeable_ranks=ranks, special_tokens={}), table
