"""Maps learned by matching photos with their captions (Ye et al., Eq. 1-7)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class RegionWordModel(nn.Module):
    """Embeds regions and words in one space, and learns how much each of them matters.

    `word_vectors` [V, E] start the word embedding, which is trained too. Masks are true for real entries.
    The paper's batch normalisation is left out, so a score never depends on the rest of the batch.
    """

    def __init__(self, feature_dim: int, word_vectors: Tensor) -> None:
        super().__init__()
        embedding_dim = word_vectors.shape[1]
        self.word_embedding = nn.Embedding.from_pretrained(word_vectors.detach().float().clone(), freeze=False)
        self.region_embedding = nn.Linear(feature_dim, embedding_dim)
        self.region_scorer = nn.Linear(feature_dim, 1)
        self.word_scorer = nn.Linear(embedding_dim, 1)
        # Eq. 6 uses the region score before the softmax, which hides the bias from the loss. A random start
        # would stay in the maps as noise and flip their sign, so all regions start equal and positive.
        nn.init.zeros_(self.region_scorer.weight)
        nn.init.ones_(self.region_scorer.bias)
        # Likewise, Eq. 7 should rank words by what was learned alone.
        nn.init.zeros_(self.word_scorer.weight)

    def forward(self, regions: Tensor, region_mask: Tensor, word_ids: Tensor, word_mask: Tensor) -> Tensor:
        """Eq. 2: the similarity [photos, captions] of regions [photos, R, D] and word ids [captions, L].

        The weights are an outer product and Eq. 1 is an inner product of unit vectors, so each side is pooled
        on its own. A photo or a caption that is all padding has similarity 0.
        """
        regions = regions.masked_fill(~region_mask[..., None], 0)
        word_ids = word_ids.masked_fill(~word_mask, 0)
        photos = _pool(self.region_embedding(regions), self.region_weights(regions, region_mask))
        captions = _pool(self.word_embedding(word_ids), self.word_weights(word_ids, word_mask))
        return photos @ captions.T

    def region_word_similarity(self, regions: Tensor, words: Tensor) -> Tensor:
        """Eq. 1: the cosine [..., C] of region features [..., D] and word vectors [C, E]."""
        return F.normalize(self.region_embedding(regions), dim=-1) @ F.normalize(words, dim=-1).T

    def region_weights(self, regions: Tensor, mask: Tensor) -> Tensor:
        """Eq. 3: [B, R] for regions [B, R, D]."""
        return _masked_softmax(self.region_scorer(regions)[..., 0], mask)

    def word_weights(self, word_ids: Tensor, mask: Tensor) -> Tensor:
        """Eq. 4: [B, L] for word ids [B, L]."""
        return _masked_softmax(self.word_scorer(self.word_embedding(word_ids))[..., 0], mask)

    def phrase_vectors(self, phrases: list[list[int]]) -> Tensor:
        """[C, E]: the mean vector of each of C lists of word ids."""
        if not all(phrases):
            raise ValueError("Each phrase needs at least one word id.")
        table = self.word_embedding.weight
        return torch.stack([table[phrase].mean(0) for phrase in phrases]) if phrases else table[:0]

    def activation(self, features: Tensor, phrases: list[list[int]]) -> Tensor:
        """Eq. 6 before resizing: maps [B, C, H, W] from features [B, D, H, W] and C lists of word ids."""
        regions, words = features.movedim(1, -1), self.phrase_vectors(phrases)
        return (self.region_word_similarity(regions, words) * self.region_scorer(regions)).movedim(-1, 1)

    def word_importance(self) -> Tensor:
        """Eq. 7: a score [V] for each word. The highest make the object vocabulary."""
        return self.word_scorer(self.word_embedding.weight)[:, 0]


def semi_hard_triplet_loss(similarity: Tensor, margin: float, same: Tensor | None = None) -> Tensor:
    """Eq. 5, averaged over photos, for a similarity [photos, captions] with the true pairs on its diagonal.

    A photo's negative is the closest caption that scores below its own or, failing that, the farthest of all.
    `same` [B, B] marks identical captions, which are no negatives. A photo without negatives is left out.
    """
    if not similarity.numel():
        return similarity.sum()
    negatives = _negatives(similarity, same)
    positive = similarity.diagonal()
    below = negatives & (similarity < positive[:, None])
    closest_below = similarity.masked_fill(~below, -torch.inf).amax(1)
    farthest = similarity.masked_fill(~negatives, torch.inf).amin(1)
    losses = F.relu(torch.where(below.any(1), closest_below, farthest) - positive + margin)
    usable = negatives.any(1)
    return torch.where(usable, losses, 0).sum() / usable.sum().clamp(min=1)


def retrieval_accuracy(similarity: Tensor, same: Tensor | None = None) -> Tensor:
    """The share of photos whose own caption beats every different caption of the batch. A tie is a miss."""
    beaten = (similarity.diagonal()[:, None] > similarity) | ~_negatives(similarity, same)
    return beaten.all(1).sum() / max(len(similarity), 1)


def resampling_matrix(old: int, new: int, kernel: int) -> Tensor:
    """Eq. 6's "Resize" along one axis, as a matrix [new, old]: bilinear, then a Gaussian `kernel` pixels wide.

    An even kernel grows by one, so that the maps do not shift; 1 or less means no smoothing. The paper gives
    no sigma, so it is OpenCV's for that width. The border is repeated.
    """
    weights = F.interpolate(torch.eye(old)[:, None], size=new, mode="linear", align_corners=False)
    radius = kernel // 2
    if radius > 0:
        sigma = 0.3 * (radius - 1) + 0.8
        bell = torch.softmax(-0.5 * (torch.arange(-radius, radius + 1) / sigma) ** 2, dim=0)
        weights = F.conv1d(F.pad(weights, (radius, radius), mode="replicate"), bell[None, None])
    return weights[:, 0].T


def _negatives(similarity: Tensor, same: Tensor | None) -> Tensor:
    others = ~torch.eye(len(similarity), dtype=torch.bool, device=similarity.device)
    return others if same is None else others & ~same


def _masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    # A finite fill keeps a row that is all padding free of NaN.
    return scores.masked_fill(~mask, torch.finfo(scores.dtype).min).softmax(-1) * mask


def _pool(vectors: Tensor, weights: Tensor) -> Tensor:
    return torch.einsum("bn,bne->be", weights, F.normalize(vectors, dim=-1))
