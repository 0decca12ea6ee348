"""Fig. 7 and Table 3: single words, ranked by Eq. 7, with no plurals or synonyms merged."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from torch.nn import functional as F

from capdet_d2.maps import TripletMaps
from capdet_d2.text import tokenize

TOP_K = (50, 100, 200, 500)
# Appendix D's rules. It asks for 1,000 mentions where Fig. 7 asks for 200.
CANDIDATES, FLOOR_FACTOR, TOO_SIMILAR, SHOWN = 1000, 5, 0.6, 20


class NovelWord(NamedTuple):
    word: str
    mentions: int
    score: float
    nearest_class: str
    similarity: float


def word_scores(model: TripletMaps) -> dict[str, float]:
    """Best first."""
    scores = zip(model.token_ids, model.matcher.word_importance().tolist(), strict=True)
    return dict(sorted(scores, key=lambda pair: -pair[1]))


def class_recall(ranked: Sequence[str], classes: Sequence[str]) -> list[float]:
    """The percentage of classes among the first words, for each of TOP_K. A name counts by its last word."""
    heads = [tokenize(name)[-1] for name in classes]
    return [100 * sum(head in ranked[:top_k] for head in heads) / len(heads) for top_k in TOP_K]


def recall_curves(model: TripletMaps, mentions: Counter[str], floor: int) -> dict[str, list[float]]:
    ranked, classes = list(word_scores(model)), list(model.words)[: model.classes]
    orders = {
        f"Eq. 7, mentions ≥ {least}": [word for word in ranked if mentions[word] >= least]
        for least in (1, floor, FLOOR_FACTOR * floor)
    }
    orders["frequency alone"] = [word for word, _ in mentions.most_common()]
    return {name: class_recall(order, classes) for name, order in orders.items()}


def novel_words(model: TripletMaps, mentions: Counter[str], floor: int) -> list[NovelWord]:
    classes, table = list(model.words)[: model.classes], model.matcher.word_embedding.weight
    class_vectors = model.matcher.phrase_vectors(model.phrases[: model.classes])
    own_words = {token for name in classes for token in tokenize(name)}
    found = []
    for word, score in list(word_scores(model).items())[:CANDIDATES]:
        similarity, nearest = F.cosine_similarity(class_vectors, table[model.token_ids[word]]).max(0)
        if mentions[word] >= FLOOR_FACTOR * floor and similarity <= TOO_SIMILAR and word not in own_words:
            found.append(NovelWord(word, mentions[word], score, classes[int(nearest)], float(similarity)))
    return found[:SHOWN]
