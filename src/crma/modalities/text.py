"""Texts as tokens, for an encoder that is fine-tuned. Under a frozen one they are a table."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import torch
from torch import Tensor

from crma.config.settings import ReadOptions
from crma.data.domain import Chunk
from crma.data.raw import RawDomain
from crma.encoders import backbones, defaults, hub, tokens
from crma.encoders.hub import HubModel
from crma.modalities import onnx_steps
from crma.modalities.base import INFERENCE_BATCH_SIZES, Choice, Preprocessor, ReadContext, Request
from crma.modalities.onnx_inputs import InputGraph, OnnxInput
from crma.nn import extractors
from crma.nn.architecture import Architecture

LENGTH = 256  # tokens, from both ends of a text. Attention's cost grows with the square.
CHUNK = 256  # texts


@dataclass(frozen=True)
class TextPreprocessor(Preprocessor):
    kind = "tokens"
    default_frozen_batch_norm = None
    encoder: str
    revision: str | None
    length: int
    prompt: str = ""  # goes before each text, in place of any that the encoder's files give

    @classmethod
    def recognise(cls, request: Request) -> Choice | None:
        settings = request.settings
        if request.has_extractor or "text" not in request.kinds or not settings.finetune:
            return None
        request.must_allow_training_an_encoder()
        name = settings.text_encoder or settings.encoder or defaults.TEXT_ENCODER
        model = request.resolve_revision(hub.parse(name, "text"))
        return Choice(
            replace(settings, encoder=str(model), text_encoder=None),
            cls(request.columns, model.name, model.revision, LENGTH, defaults.prompt_of(model)),
            Architecture(model.name, model.revision, listed=False, rescaled=True),
        )

    def transform(self, raw: RawDomain, context: ReadContext) -> Iterator[Chunk]:
        texts, tokeniser = self.items(raw, self.columns[0]), self.tokeniser()
        for start in range(0, len(texts), CHUNK):
            rows = [tokeniser.ends(text, self.length) for text in texts[start : start + CHUNK]]
            yield Chunk(tokens.padded(rows, min(self.length, tokeniser.longest)), {})

    def example(self) -> Tensor:
        return torch.ones(2, self.length, dtype=torch.int32)

    def build_extractor(self, architecture: Architecture, pretrained: bool) -> extractors.Extractor:
        model = HubModel(architecture.name, architecture.revision)
        extractor = backbones.load(model, "text").extractor(pretrained)
        return extractors.rescaled(extractor) if architecture.rescaled else extractor

    def onnx_inputs(self, read_options: ReadOptions) -> InputGraph:
        tokeniser = self.tokeniser()
        length = min(self.length, tokeniser.longest)
        example, step = self.example()[:, :length], onnx_steps.truncate_texts(tokeniser, length)
        return InputGraph([OnnxInput.of(self.columns, example, tokeniser.about, step)])

    def with_encoder(self, moved: HubModel) -> Self:
        return replace(self, encoder=moved.name) if moved.revision == self.revision else self

    @property
    def text_encoder(self) -> str:
        return self.encoder

    @property
    def inference_batch_size(self) -> int:
        return INFERENCE_BATCH_SIZES[0]

    def tokeniser(self) -> tokens.Tokeniser:
        return _tokeniser(HubModel(self.encoder, self.revision), self.prompt)


@lru_cache(maxsize=1)
def _tokeniser(model: HubModel, prompt: str) -> tokens.Tokeniser:
    preparation = backbones.load(model, "text").preparation
    preparation["prompt"] = prompt or preparation["prompt"]
    return tokens.Tokeniser(**preparation)
