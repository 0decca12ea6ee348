"""Each object as a picture of its own, in a folder for its class."""

import re
from collections.abc import Sequence

from capdet_d2.inference.objects import Objects
from capdet_d2.outputs.places import distinct_stems
from capdet_d2.storage.files import atomic_path
from capdet_d2.storage.ownership import Manifest

CROPS = "crops"
_NOT_IN_NAMES = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^[. ]|[. ]$')  # On Windows, or it would be hidden.


class Crops:
    """`earlier` holds an earlier prediction's crops until they are replaced. Left there, they would pass for new."""

    def __init__(self, output: Manifest, names: Sequence[str]) -> None:
        self.output = output
        self.earlier = {path for path in output.files() if path.is_relative_to(output.folder / CROPS)}
        self._folders = distinct_stems([f"{_NOT_IN_NAMES.sub('_', name)}.jpg" for name in names])

    def save(self, stem: str, found: Objects) -> None:
        numbers = range(1, len(found) + 1) if found.track_ids is None else found.track_ids.tolist()
        frame = "" if found.frame is None else f"_frame{found.frame:06d}"
        for number, label, crop in zip(numbers, found.labels.tolist(), found.crops(), strict=True):
            path = self.output.folder / CROPS / self._folders[label] / f"{stem}-{number}{frame}.jpg"
            with atomic_path(path, self.output) as partial:
                crop.save(partial, quality=95)
            self.earlier.discard(path)
