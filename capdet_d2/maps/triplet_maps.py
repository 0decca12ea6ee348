"""The maps of Ye et al., trained on captions with the triplet loss. They also rank the words (Eq. 7)."""

import logging
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Self

import torch
from detectron2.config import CfgNode
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from capdet_d2.errors import CapdetError
from capdet_d2.maps.examples import Examples
from capdet_d2.maps.model import MAP_MODEL_REGISTRY, MapModel
from capdet_d2.maps.triplet import RegionWordModel, retrieval_accuracy, semi_hard_triplet_loss
from capdet_d2.maps.word_vectors import word_vectors
from capdet_d2.progress import progress_bar
from capdet_d2.text import tokenize

REGIONS = 196  # Patches drawn from each photo in a step, as many as the paper's grid has.
MAX_TOKENS = 10_000
MAX_CAPTION_TOKENS = 100
LOG_PERIOD = 100

logger = logging.getLogger(__name__)


@MAP_MODEL_REGISTRY.register()
class TripletMaps(MapModel):
    """`tokens` are the captions' single words. A word of several tokens has the mean of their vectors."""

    def __init__(
        self, words: Mapping[str, Sequence[str]], classes: int, width: int, tokens: list[str], dimensions: int
    ) -> None:
        super().__init__(words, classes, width, tokens=tokens, dimensions=dimensions)
        self.token_ids = {token: index for index, token in enumerate(tokens)}
        self.phrases = [self.encode(name) or [0] for name in words]
        self.matcher = RegionWordModel(width, torch.zeros(len(tokens), dimensions))

    @classmethod
    def fit(cls, cfg: CfgNode, examples: Examples, words: Mapping[str, Sequence[str]], classes: int) -> Self:
        settings = cfg.CAPDET.TRIPLET
        counts = Counter(token for texts in examples.captions for text in texts for token in tokenize(text))
        named = (token for name in words for token in tokenize(name))
        tokens = list(dict.fromkeys([*(token for token, _ in counts.most_common(MAX_TOKENS)), *named]))
        if not counts:
            raise CapdetError("TripletMaps learn from captions, and these photos have none. Use PrototypeMaps.")
        vectors = word_vectors(settings.WORD_VECTORS, tokens, settings.DIMENSIONS)
        model = cls(words, classes, len(examples.mean), tokens, vectors.shape[1])
        model.matcher.word_embedding.weight.data.copy_(vectors)
        model.adopt(examples)._train(examples, settings)
        return model

    def encode(self, text: str) -> list[int]:
        return [self.token_ids[token] for token in tokenize(text) if token in self.token_ids][:MAX_CAPTION_TOKENS]

    def word_maps(self, patches: Tensor, alike: Tensor, words: Tensor) -> Tensor:
        features = patches.reshape(-1, *patches.shape[-2:]).mT[..., None].float()
        maps = self.matcher.activation(features, [self.phrases[word] for word in words.tolist()])
        return maps[..., 0].mT.reshape(*patches.shape[:-1], len(words)).float()

    def presence(self, patches: Tensor, words: Tensor) -> Tensor:
        """Eq. 2 for a caption of one word, moved from -1..1 to 0..1."""
        patches = patches.float()
        vectors = self.matcher.phrase_vectors([self.phrases[word] for word in words.tolist()])
        weights = self.matcher.region_scorer(patches).float().softmax(-2)
        return ((self.matcher.region_word_similarity(patches, vectors) * weights).sum(-2) + 1) / 2

    def importance(self, forms: Sequence[str]) -> float:
        """Eq. 7 for a term: the score of the best token in any of its forms."""
        ids = [index for form in forms for index in self.encode(form)]
        return float(self.matcher.word_importance()[ids].max().detach()) if ids else -torch.inf

    def _train(self, examples: Examples, settings: CfgNode) -> None:
        captions = [[self.encode(text) for text in texts] or [[]] for texts in examples.captions]
        optimizer = torch.optim.Adam(self.matcher.parameters(), lr=settings.LEARNING_RATE)
        accuracies = []
        with progress_bar("triplet maps", settings.STEPS) as bar:
            for step in range(1, settings.STEPS + 1):
                photos, regions = examples.batch(settings.BATCH_SIZE, REGIONS)
                with examples.autocast():
                    loss, accuracy = match_captions(
                        self.matcher, regions, [random.choice(captions[i]) for i in photos.tolist()], settings.MARGIN
                    )
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                accuracies.append(float(accuracy))
                if step % LOG_PERIOD == 0 or step == settings.STEPS:
                    mean = sum(accuracies) / len(accuracies)
                    logger.info("triplet maps: step %d, loss %.4f, in-batch retrieval %.3f", step, loss.item(), mean)
                    bar.set_postfix(retrieval=f"{mean:.2f}", refresh=False)
                    accuracies.clear()
                bar.update()


def match_captions(
    matcher: RegionWordModel,
    regions: Tensor,
    captions: Sequence[Sequence[int]],
    margin: float,
    region_mask: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The triplet loss and the retrieval accuracy of regions [B, R, D] and each photo's caption, as token ids.

    Photos whose caption is empty, such as boxed ones, take no part.
    """
    rows = [torch.tensor([*sorted(caption), -1]) for caption in captions]
    ids = pad_sequence(rows, batch_first=True, padding_value=-1).to(regions.device)
    if region_mask is None:
        region_mask = regions.new_ones(regions.shape[:2], dtype=torch.bool)
    captioned = ids[:, 0] >= 0
    similarity = matcher(regions, region_mask, ids, ids >= 0).float()[captioned][:, captioned]
    same = (ids[captioned, None] == ids[captioned]).all(-1)
    return semi_hard_triplet_loss(similarity, margin, same), retrieval_accuracy(similarity, same)
