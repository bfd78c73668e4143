"""Embeddings of class names, from an image encoder that also reads text."""

import re
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from crma.encoders import backbones, cache, hub
from crma.encoders.frozen import FrozenEncoder
from crma.errors import import_extra

PROMPT = "an image of a {}."
MOST_NAMES = 1000  # each takes a CPU about as long as two photos
BATCH_SIZE = 32
_WORD = re.compile(r"[^\W\d_]{2}")


def embed(encoder: FrozenEncoder, names: Sequence[str]) -> NDArray[np.float32] | None:
    """Return embeddings [K, D], or None if the encoder reads no text or the names are not words."""
    if len(names) > MOST_NAMES or not any(map(_WORD.search, names)):
        return None
    _, folder = hub.fetch(encoder.hub_model)
    if hub.family(folder) != "open_clip":
        return None
    texts = [PROMPT.format(re.sub(r"[_\-\s]+", " ", name)) for name in names]
    keys = [cache.text_key(text) for text in texts]
    store = cache.Store({"name": f"{encoder.name} (class names)", "revision": encoder.revision})
    known = store.get(keys)
    if new := {key: text for key, text in zip(keys, texts, strict=True) if key not in known}:
        library, location = import_extra("open_clip", "photos"), f"local-dir:{folder}"
        with backbones.loading(encoder.name, None):
            model, tokenise = library.create_model(location).eval(), library.get_tokenizer(location)
            parts = tokenise(list(new.values())).split(BATCH_SIZE)
            vectors = torch.cat([model.encode_text(part, normalize=True) for part in parts])
        encoded = dict(zip(new, vectors.numpy(), strict=True))
        store.put(encoded)
        known |= encoded
    return np.stack([known[key] for key in keys])
