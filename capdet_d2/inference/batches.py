"""Batches of photos that have one shape. Padding would change what the maps and the proposals make of a photo."""

from collections.abc import Callable, Hashable, Iterable, Iterator

import torch

from capdet_d2.encoders import store

LARGEST_BATCH = 128
BYTES_A_PAIR = 100  # A photo's activations, for each pair of its cells.
MOST_WAITING, MOST_WAITING_BYTES = 2048, 2 * 10**9


def batch_size(device: torch.device, cells: int) -> int:
    """As many photos as fill an eighth of an accelerator's memory."""
    if device.type == "cpu":
        return store.batch_size(device, cells)
    if device.type == "cuda":
        memory = torch.cuda.get_device_properties(device).total_memory
    else:
        memory = torch.mps.recommended_max_memory() if device.type == "mps" else 0
    return min(max(memory // (8 * BYTES_A_PAIR * cells**2), 1), LARGEST_BATCH)


def in_batches[Item, Result](
    function: Callable[[list[Item]], Iterable[Result]],
    items: Iterable[Item],
    size: int,
    shape: Callable[[Item], Hashable],
    weight: Callable[[Item], int],
) -> Iterator[Result]:
    """`map` for a function of up to `size` items of one `shape`. The results keep the items' order.

    A rare shape holds back the results after it, so its batch starts early if those are many, or `weight` many bytes.
    """
    waiting: dict[Hashable, dict[int, Item]] = {}  # The shape that has waited longest comes first.
    done: dict[int, Result] = {}
    weights: dict[int, int] = {}
    given = held = 0

    def run(key: Hashable) -> Iterator[Result]:
        nonlocal given, held
        batch = waiting.pop(key)
        done.update(zip(batch, function(list(batch.values())), strict=True))
        while given in done:
            held -= weights.pop(given)
            given += 1
            yield done.pop(given - 1)

    for index, item in enumerate(items):
        key, weights[index] = shape(item), weight(item)
        held += weights[index]
        waiting.setdefault(key, {})[index] = item
        if len(waiting[key]) == size:
            yield from run(key)
        while held > MOST_WAITING_BYTES or len(weights) > MOST_WAITING:
            yield from run(next(iter(waiting)))
    while waiting:
        yield from run(next(iter(waiting)))
