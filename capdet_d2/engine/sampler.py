"""An order of the training photos in which each batch needs little padding."""

import random
from collections.abc import Iterator, Sequence
from itertools import islice

from detectron2.data.samplers import TrainingSampler

BATCHES_SORTED = 16


class SimilarShapeSampler(TrainingSampler):
    """Sorts a few batches' worth of photos by their `aspects` at a time. Detectron2 only tells wide from tall."""

    def __init__(self, aspects: Sequence[float], batch_size: int, seed: int) -> None:
        super().__init__(len(aspects), seed=seed)
        self.aspects, self.batch_size, self.seed = aspects, batch_size, seed

    def __iter__(self) -> Iterator[int]:
        rng, indices, size = random.Random(self.seed), super().__iter__(), self.batch_size
        # Past one pass over the photos, sorting would fill a batch with copies of one.
        batches = min(max(len(self.aspects) // size, 1), BATCHES_SORTED)
        while True:
            some = sorted(islice(indices, batches * size), key=self.aspects.__getitem__)
            for start in rng.sample(range(0, len(some), size), batches):
                yield from some[start : start + size]
