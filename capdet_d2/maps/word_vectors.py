"""Word vectors from a text model, or from a text file in the GloVe or word2vec format."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import batched
from pathlib import Path

import torch
from torch import Tensor

from capdet_d2.encoders.hub import HubModel
from capdet_d2.errors import CapdetError
from capdet_d2.storage.files import file_digest

_FORMAT = "Give an unpacked UTF-8 text file with a word and its numbers on each line, as GloVe's are."
_BATCH = 256
_WORD2VEC_HEADER = re.compile(r"\d+ \d+")
_DECIMAL = re.compile(r"-?\d+\.\d+(e[-+]?\d+)?")


def word_vectors(source: str, words: Sequence[str], dimensions: int) -> Tensor:
    """[len(words), E] from a file, or from a text model reduced to `dimensions`. Unknown words start at random."""
    if not _is_file(source):
        return _reduced(_embed(HubModel.find(source), words), dimensions)
    table, found = read_word_vectors(Path(source), words)
    scale = table[found].std() if found.sum() > 1 else 1
    return torch.where(found[:, None], table, scale * torch.randn_like(table))


def source_identity(source: str) -> object:
    """All that `word_vectors` takes from `source`, for a stage's key."""
    return file_digest(Path(source)) if _is_file(source) else HubModel.find(source)


def _is_file(source: str) -> bool:
    if Path(source).suffix in (".txt", ".vec") and not Path(source).exists():
        raise CapdetError(f"The word vectors {source} do not exist. Check the path.")
    return Path(source).is_file()


@torch.no_grad()
def _embed(source: HubModel, words: Sequence[str]) -> Tensor:
    from transformers import AutoModel, AutoTokenizer

    model = source.load(AutoModel.from_pretrained)
    tower = getattr(model, "text_model", None)
    if tower is None and model.main_input_name != "input_ids":
        raise CapdetError(f"{source.name!r} is not a text model. Name one, or a file, in CAPDET.TRIPLET.WORD_VECTORS.")
    tokenize = partial(source.load(AutoTokenizer.from_pretrained), truncation=True, return_tensors="pt")
    vectors = []
    for texts in map(list, batched(words, _BATCH)):
        if tower is None:
            batch = tokenize(texts, padding=True, max_length=16)
            mask = batch["attention_mask"][..., None]
            vectors.append((model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1))
        else:
            # SigLIP reads its answer off the last position, so it needs the length that it was trained on.
            batch = tokenize(texts, padding="max_length", max_length=tower.config.max_position_embeddings)
            vectors.append(tower(input_ids=batch["input_ids"]).pooler_output)
    return torch.cat(vectors).float()


def _reduced(vectors: Tensor, dimensions: int) -> Tensor:
    """The main components, at about GloVe's scale."""
    centred = vectors - vectors.mean(0)
    components = centred @ torch.linalg.eigh(centred.T @ centred).eigenvectors[:, -dimensions:]
    return 0.7 * components / components.std().clamp(min=1e-6)


def read_word_vectors(path: Path, words: Sequence[str]) -> tuple[Tensor, Tensor]:
    """The vectors [len(words), E] of `words`, and which were found [len(words)]. The others' vectors are zero.

    Words match exactly, and the first entry wins. Only the wanted vectors are parsed and kept in memory.
    """
    wanted = set(words)
    vectors: dict[str, Tensor] = {}
    width = 0
    for number, line in _entries(path):
        word, _, numbers = line.partition(" ")
        width = width or len(_parse(numbers, path, number))
        count = line.count(" ")
        if count > width and not _DECIMAL.fullmatch(numbers.partition(" ")[0]):
            word, *fields = line.rsplit(" ", width)  # GloVe has entries with spaces, such as ". . .".
            numbers = " ".join(fields)
        elif count != width:
            raise CapdetError(f"{path}, line {number}: {count} numbers, where earlier lines have {width}. {_FORMAT}")
        if word in wanted and word not in vectors:
            vectors[word] = _parse(numbers, path, number)
    if not width:
        raise CapdetError(f"{path} holds no word vectors. {_FORMAT}")
    table = torch.zeros(len(words), width)
    for row, word in enumerate(words):
        table[row] = vectors.get(word, 0)
    return table, torch.tensor([word in vectors for word in words], dtype=torch.bool)


def _entries(path: Path) -> Iterator[tuple[int, str]]:
    """Numbered lines, without blank ones or word2vec's header."""
    try:
        with path.open(encoding="utf-8-sig") as lines:
            for number, raw in enumerate(lines, 1):
                line = raw.rstrip()
                if line and not (number == 1 and _WORD2VEC_HEADER.fullmatch(line)):
                    yield number, line
    except OSError as error:
        raise CapdetError(f"Cannot read the word vectors {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise CapdetError(f"{path} is not UTF-8 text; binary word2vec files are not read. {_FORMAT}") from error


def _parse(numbers: str, path: Path, line_number: int) -> Tensor:
    problem = f"{path}, line {line_number}: expected a word, then finite numbers, split by single spaces. {_FORMAT}"
    try:
        vector = torch.tensor([float(field) for field in numbers.split(" ")])
    except ValueError as error:
        raise CapdetError(problem) from error
    if not vector.isfinite().all():
        raise CapdetError(problem)
    return vector
