"""What an earlier training has found, for an update to go on from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Dict = dict[str, Any]


@dataclass(frozen=True)
class Earlier:
    """Photos are known by their digest. The earlier classes come first among today's."""

    classes: int = 0
    learned: frozenset[int] = frozenset()  # The classes that had a box.
    maps_file: Path | None = None
    held_out: dict[str, bool] = field(default_factory=dict)  # For each photo.
    # "annotations" and "doubtful", where the captions still hold.
    pseudo: Mapping[str, Dict] = field(default_factory=dict)
    told: dict[str, str] = field(default_factory=dict)  # A digest of what the user had said about a photo.
    checked: dict[str, Sequence[str]] = field(default_factory=dict)

    def carried_over(self, digest: str, fields: Dict) -> Dict:
        """A photo's earlier boxes and labels, with those of today's `fields` that are new."""
        if digest not in self.pseudo:
            return fields
        own = self.pseudo[digest]
        annotations = own["annotations"] + [b for b in fields["annotations"] if b["category_id"] not in self.learned]
        boxed = {box["category_id"] for box in annotations}
        present = boxed | (set(fields["present"]) - set(own["doubtful"]))
        doubtful = {*own["doubtful"], *(label for label in fields["doubtful"] if label not in self.learned)} - present
        labels = {"present": sorted(present), "doubtful": sorted(doubtful)}
        return labels | {"annotations": annotations, "pending": present != boxed}
