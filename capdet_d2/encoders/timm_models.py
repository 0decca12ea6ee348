"""timm's image models, made to take photos of any shape and to answer as transformers' own do."""

from types import SimpleNamespace
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from capdet_d2.encoders.hub import HubModel


def is_timm(config: Any) -> bool:
    return config.model_type == "timm_wrapper"


def load_timm(source: HubModel, config: Any, **arguments: Any) -> Any:
    """The timm model without its classifier. `arguments` go to its constructor."""
    from transformers import AutoModel

    # timm may save the number of classes here, and transformers then passes it twice.
    config.model_args = {key: value for key, value in (config.model_args or {}).items() if key != "num_classes"}
    config.model_args |= arguments
    return source.load(AutoModel.from_pretrained, config=config).timm_model


class TimmEncoder(nn.Module):
    """Its states are maps [B, D, h, w]. A model that is tied to one size sees every photo stretched to it."""

    def __init__(self, source: HubModel, config: Any) -> None:
        super().__init__()
        self.config, self.model = config, load_timm(source, config)
        self.fixed_size = None
        if hasattr(self.model, "dynamic_img_size"):
            self.model = load_timm(source, config, dynamic_img_size=True)
            config.patch_size = self.model.patch_embed.patch_size[0]
        elif config.pretrained_cfg.get("fixed_input_size"):
            self.fixed_size = tuple(config.pretrained_cfg["input_size"][1:])

    def forward(self, pixel_values: Tensor, output_hidden_states: bool = False, **unused: Any) -> SimpleNamespace:
        if self.fixed_size:
            pixel_values = F.interpolate(pixel_values.float(), self.fixed_size, mode="bicubic").to(pixel_values.dtype)
        if output_hidden_states and hasattr(self.model, "forward_intermediates"):
            last, layers = self.model.forward_intermediates(pixel_values)
        else:
            last, layers = self.model.forward_features(pixel_values), []
        if last.ndim == 3:
            # Tokens come after any class and register tokens, in rows of square patches.
            tokens, (height, width) = last[:, getattr(self.model, "num_prefix_tokens", 0) :], pixel_values.shape[2:]
            last = tokens.mT.unflatten(2, (round((tokens.shape[1] * height / width) ** 0.5), -1))
        elif getattr(self.model, "output_fmt", None) == "NHWC":
            last = last.permute(0, 3, 1, 2)
        # transformers puts the embedding first, so that layers count from 1.
        return SimpleNamespace(last_hidden_state=last, hidden_states=[pixel_values, *layers])
