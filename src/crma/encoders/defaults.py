"""The pretrained encoders that are used unless the user names others."""

import re
from collections.abc import Callable

from crma.encoders import hub
from crma.encoders.frozen import FrozenEncoder
from crma.encoders.hub import HubModel

PHOTO_ENCODER, PHOTO_SIZE = "timm/ViT-B-16-SigLIP", 160
TEXT_ENCODER = ENGLISH_ENCODER = "intfloat/e5-small-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
E5, E5_PROMPT = re.compile(r"e5-(small|base|large)(-v2)?$"), "query: "  # Their cards ask for it.

ResolveRevision = Callable[[HubModel], HubModel]


def downloaded(model: HubModel) -> HubModel:
    return hub.fetch(model)[0]


def frozen_encoder(
    kind: str,
    name: str | None,
    precision: str,
    size: int | None = None,
    resolve_revision: ResolveRevision = downloaded,
) -> FrozenEncoder:
    """Return the named encoder of images or of text, or the default one."""
    is_image = kind == "image"
    model = resolve_revision(hub.parse(name or (PHOTO_ENCODER if is_image else TEXT_ENCODER), kind))
    size = size or (PHOTO_SIZE if is_image and not name else None)
    prompt = "" if is_image else prompt_of(model)
    return FrozenEncoder(
        kind, model.name, model.revision, precision, size, prompt, has_early_features=True
    )


def prompt_of(model: HubModel) -> str:
    return E5_PROMPT if E5.search(model.name) else ""
