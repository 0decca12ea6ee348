"""DINOv2 as an OpenVINO graph. It is built from the weights' file, which is quicker than importing transformers."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from capdet_d2.encoders.compiled import Compiled, Node, floats, indices, linear, operations

GRAPH_VERSION = 1  # Raise it when the graph changes, since the cache holds compiled ones.
LOWEST_GELU = -0.17
MOST_SHAPES = 64  # Whose position embeddings are kept.


def is_plain_dinov2(settings: Mapping[str, Any], weights: Mapping[str, Tensor]) -> bool:
    """Whether a model's config.json and weights are laid out as those of the small, base and large models are."""
    return (
        settings.get("model_type") in ("dinov2", "dinov2_with_registers")
        and settings.get("hidden_act") == "gelu"
        and isinstance(settings.get("patch_size"), int)
        and settings["patch_size"] >= 8
        and {"encoder.layer.0.attention.attention.query.bias", "encoder.layer.0.mlp.fc1.bias"} <= weights.keys()
    )


class CompiledDinov2:
    """The features of `VisionEncoder`, which explains the layers and heads. `source` names the weights."""

    def __init__(
        self,
        settings: Mapping[str, Any],
        weights: Mapping[str, Tensor],
        mean_and_std: Tensor,
        middle_layers: Sequence[int],
        instance_heads: Sequence[Sequence[int]],
        dtype: torch.dtype,
        is_int8: bool,
        source: object,
    ) -> None:
        self.settings, self.weights, self.mean_and_std = settings, weights, mean_and_std
        self.middle_layers, self.instance_heads, self.is_int8 = middle_layers, instance_heads, is_int8
        self.patch_size, self.width = settings["patch_size"], settings["hidden_size"]
        self.heads, self.layers = settings["num_attention_heads"], settings["num_hidden_layers"]
        self.head_width = self.width // self.heads
        self.widths = [self.width, self.width * len(middle_layers), *[self.head_width * len(instance_heads)] * 2]
        self._places: dict[tuple[int, int], Tensor] = {}
        key = GRAPH_VERSION, source, middle_layers, instance_heads
        self._compiled = Compiled(
            self._graph, dtype, key if is_int8 else None
        )  # Floats compile as quickly as they load.

    @property
    def has_all_parts(self) -> bool:
        return all(0 <= layer <= self.layers for layer in self.middle_layers) and all(
            1 <= layer <= self.layers and 0 <= head < self.heads for layer, head in self.instance_heads
        )

    def __call__(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """RGB in 0-255, [B, 3, H, W] -> grids [B, rows, columns, channels] and summaries [B, D], in float32."""
        side = self.patch_size
        squares = pixels.unfold(2, side, side).unfold(3, side, side).permute(0, 2, 3, 4, 5, 1)
        shape = squares.shape[1], squares.shape[2]
        run = partial(self._one, places=self._places_at(shape))
        tokens = run(squares[0]) if len(squares) == 1 else torch.cat(list(map(run, squares)))
        return tokens[:, -math.prod(shape) :].unflatten(1, shape), tokens[:, 0, : self.width]

    def _one(self, squares: Tensor, places: Tensor) -> Tensor:
        return self._compiled(squares.flatten(2).flatten(0, 1)[None].float(), places)[0]

    def _places_at(self, shape: tuple[int, int]) -> Tensor:
        """The position embeddings [1, cells, D]."""
        if (places := self._places.get(shape)) is None:
            learned = self.weights["embeddings.position_embeddings"][:, 1:]
            square = learned.unflatten(1, (math.isqrt(learned.shape[1]), -1)).permute(0, 3, 1, 2)
            antialias = self.settings["model_type"] == "dinov2_with_registers"
            places = F.interpolate(square, shape, mode="bicubic", antialias=antialias).flatten(2).mT.contiguous()
            if len(self._places) < MOST_SHAPES:
                self._places[shape] = places
        return places

    def _graph(self) -> tuple[list[Node], list[Node]]:
        op = operations()
        inputs = [op.parameter([1, -1, width], np.float32) for width in (3 * self.patch_size**2, self.width)]
        states, roles = [self._embed(*inputs)], []
        for index in range(self.layers):
            tokens, *own = self._layer(states[-1], f"encoder.layer.{index}")
            states.append(tokens)
            roles.append(own)
        scale, shift = map(floats, self._pair("layernorm"))
        parts = [op.add(op.multiply(self._normalise(states[-1]), scale), shift)]
        parts += [op.mvn(states[layer], indices(-1), True, 1e-5, "inside_sqrt") for layer in self.middle_layers]
        for role in range(2):
            for layer, head in self.instance_heads:
                start, end = indices(head * self.head_width), indices((head + 1) * self.head_width)
                parts.append(op.slice(roles[layer - 1][role], start, end, indices(1), indices(2)))
        return inputs, [op.concat(parts, 2)]

    def _embed(self, squares: Node, places: Node) -> Node:
        op, (kernel, bias) = operations(), self._pair("embeddings.patch_embeddings.projection")
        mean, std = self.mean_and_std.flatten(1).expand(2, 3).repeat(1, self.patch_size**2)
        patches = linear(op.subtract(squares, floats(mean)), kernel.permute(0, 2, 3, 1).flatten(1) / std, bias)
        first = self.weights["embeddings.cls_token"] + self.weights["embeddings.position_embeddings"][:, :1]
        special = torch.cat([first, self.weights.get("embeddings.register_tokens", first[:, :0])], dim=1)
        return op.concat([floats(special), op.add(patches, places)], 1)

    def _layer(self, tokens: Node, name: str) -> tuple[Node, Node, Node]:
        """The new tokens, the queries and the keys. Each norm's and branch's scales are folded into a product."""
        op = operations()

        def after(norm: str, inputs: Node, weight: Tensor, bias: Tensor) -> Node:
            scale, shift = self._pair(f"{name}.{norm}")
            return linear(self._normalise(inputs), weight * scale, bias + weight @ shift, self.is_int8)

        def before(branch: str, inputs: Node, product: str, lowest: float | None = None) -> Node:
            scale, (weight, bias) = self.weights[f"{name}.{branch}.lambda1"], self._pair(f"{name}.{product}")
            return linear(inputs, weight * scale[:, None], bias * scale, self.is_int8, lowest)

        query, key, value = (self._pair(f"{name}.attention.attention.{role}") for role in ("query", "key", "value"))
        query = [part * self.head_width**-0.5 for part in query]
        joined = after("norm1", tokens, *map(torch.cat, zip(query, key, value, strict=True)))
        roles = op.split(joined, op.constant(np.int64(2)), 3).outputs()
        by_head = indices(0, 0, self.heads, self.head_width)
        queries, keys, values = (op.transpose(op.reshape(own, by_head, True), indices(0, 2, 1, 3)) for own in roles)
        attended = op.matmul(op.softmax(op.matmul(queries, keys, False, True), 3), values, False, False)
        attended = op.reshape(op.transpose(attended, indices(0, 2, 1, 3)), indices(0, 0, self.width), True)
        tokens = op.add(tokens, before("layer_scale1", attended, "attention.output.dense"))
        wide = op.gelu(after("norm2", tokens, *self._pair(f"{name}.mlp.fc1")), "erf")
        return op.add(tokens, before("layer_scale2", wide, "mlp.fc2", LOWEST_GELU)), roles[0], roles[1]

    def _normalise(self, tokens: Node) -> Node:
        return operations().mvn(tokens, indices(-1), True, self.settings["layer_norm_eps"], "inside_sqrt")

    def _pair(self, name: str) -> list[Tensor]:
        return [self.weights[f"{name}.{kind}"] for kind in ("weight", "bias")]
