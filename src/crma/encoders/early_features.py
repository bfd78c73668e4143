"""Features from early in an encoder, which keep details that its embedding has learnt to ignore.

An embedding says what an everyday photo shows, or what a text means. The classes of cells may
differ in texture instead, and those of spam in single words. These cost almost no further time.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from crma.encoders.backbones import Backbone, SentenceEncoder
from crma.encoders.tokens import PAD
from crma.errors import import_extra

DEPTH = 0.6  # of a vision transformer. Earlier blocks mostly describe the domain's style.


def added_to(backbone: Backbone) -> Backbone:
    """Return a backbone whose embedding is followed by early features, if it has any."""
    module: Any = backbone.module
    if isinstance(module, SentenceEncoder):
        joined = _WithWords(module)
        return replace(backbone, module=joined, width=backbone.width + joined.words.embedding_dim)
    trunk, head = (module.trunk, module.head) if hasattr(module, "trunk") else (module, None)
    if type(trunk) is not import_extra("timm", "photos").models.VisionTransformer:
        return backbone
    width = backbone.width + trunk.embed_dim
    return replace(backbone, module=_WithPatches(trunk, head or nn.Identity()), width=width)


class _WithWords(nn.Module):
    """Adds the mean of the tokens' own vectors, which is a bag of words."""

    def __init__(self, encoder: SentenceEncoder) -> None:
        super().__init__()
        self.encoder, self.words = encoder, encoder.model.transformers_model.get_input_embeddings()

    def forward(self, tokens: Tensor) -> Tensor:
        words = self.words(tokens.long().clamp_min(0)) * (tokens != PAD)[..., None]
        return _side_by_side(self.encoder(tokens), words.sum(1))


class _WithPatches(nn.Module):
    """Adds the mean of the patches' tokens from a middle block."""

    def __init__(self, trunk: Any, head: nn.Module) -> None:
        super().__init__()
        self.trunk, self.head = trunk, head

    def forward(self, images: Tensor) -> Tensor:
        block = round(DEPTH * len(self.trunk.blocks)) - 1
        last, (middle,) = self.trunk.forward_intermediates(images, [block], output_fmt="NLC")
        patches = functional.layer_norm(middle, middle.shape[-1:])
        return _side_by_side(self.head(self.trunk.forward_head(last)), patches.mean(1))


def _side_by_side(embedding: Tensor, early: Tensor) -> Tensor:
    return torch.cat([functional.normalize(embedding), functional.normalize(early)], dim=1)
