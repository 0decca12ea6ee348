"""One vector for each photo's captions: Fisher-encoded word vectors, as in the paper, or sentence embeddings."""

import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import normalize
from sklearn.utils import gen_batches

from capdet_d2.encoders.hub import HubModel
from capdet_d2.errors import CapdetError
from capdet_d2.maps.word_vectors import source_identity, word_vectors
from capdet_d2.storage.records import Record
from capdet_d2.storage.stages import Stage
from capdet_d2.text import tokenize

Captions = Sequence[Sequence[str]]  # Of each photo.

CLUSTERS, WORD_DIMENSIONS = 30, 300  # The paper's, which make 18,000 dimensions.
DIMENSIONS = 256
_MOST_WORDS = 20_000
_PCA_PHOTOS = 2000  # Fisher vectors are large, so only this many are in memory at once.


def text_features(kind: str, captions: Captions, model: str) -> np.ndarray:
    """float32 [photos, D]. `model` is a text model or, for "fisher", also a file of word vectors."""
    embed = {"fisher": fisher_features, "sentence": sentence_features}[kind]

    def compute() -> Record:
        return {"features": torch.from_numpy(embed(captions, model))}

    return Stage("text features", 1, kind, source_identity(model), captions).once(compute)["features"].numpy()


def fisher_vector(words: np.ndarray, mixture: GaussianMixture) -> np.ndarray:
    """[2 * clusters * D] for `words` [N, D]: the gradients of their mean log-likelihood, whitened.

    Those for the mixture's means come first, then those for its standard deviations.
    """
    if not len(words):
        return np.zeros(2 * mixture.means_.size)
    shares = mixture.predict_proba(words) / len(words)
    count, first, second = shares.sum(0)[:, None], shares.T @ words, shares.T @ words**2
    means, variances, weights = mixture.means_, mixture.covariances_, mixture.weights_[:, None]
    by_mean = (first - count * means) / np.sqrt(variances * weights)
    by_deviation = ((second - 2 * means * first + count * means**2) / variances - count) / np.sqrt(2 * weights)
    return np.concatenate([by_mean, by_deviation], axis=None)


def fisher_features(captions: Captions, model: str) -> np.ndarray:
    tokens = [[word for caption in own for word in tokenize(caption)] for own in captions]
    frequent = Counter(word for own in tokens for word in own).most_common(_MOST_WORDS)
    rows = {word: row for row, (word, _) in enumerate(frequent)}
    if len(rows) < 2:
        raise CapdetError("Fisher vectors need captions with at least two different words. Use --method neighbours.")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)  # Words that a file lacks get random vectors.
        table = word_vectors(model, list(rows), WORD_DIMENSIONS).double().numpy()
    mixture = GaussianMixture(min(CLUSTERS, max(len(rows) // 4, 1)), covariance_type="diag", random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Any mixture gives an encoding.
        mixture.set_params(reg_covar=0.01 * table.var() + 1e-6).fit(table)

    def encode(photos: Sequence[list[str]]) -> np.ndarray:
        known = ([rows[word] for word in own if word in rows] for own in photos)
        vectors = np.stack([fisher_vector(table[own], mixture).astype(np.float32) for own in known])
        return normalize(np.sign(vectors) * np.sqrt(np.abs(vectors)), copy=False)

    sample = encode(tokens[:: -(-len(tokens) // _PCA_PHOTOS)])
    pca = PCA(min(DIMENSIONS, *sample.shape), iterated_power=2, copy=False, random_state=0).fit(sample)
    return np.concatenate([pca.transform(encode(tokens[batch])) for batch in gen_batches(len(tokens), _PCA_PHOTOS)])


@torch.no_grad()
def sentence_features(captions: Captions, model: str) -> np.ndarray:
    """The mean of the tokens of a photo's captions, read as one text."""
    from transformers import AutoModel, AutoTokenizer

    if Path(model).is_file():
        raise CapdetError(f"Sentence embeddings need a text model, and {model} holds word vectors. Use --text fisher.")
    source = HubModel.find(model)
    tokenizer, network = source.load(AutoTokenizer.from_pretrained), source.load(AutoModel.from_pretrained)
    vectors = []
    for rows in gen_batches(len(captions), 32):
        texts = [" ".join(own) for own in captions[rows]]
        batch = tokenizer(texts, padding=True, truncation=True, max_length=128, return_tensors="pt")
        vectors.append((network(**batch).last_hidden_state * batch["attention_mask"][..., None]).sum(1))
    return normalize(torch.cat(vectors).float().numpy())
