"""Embeddings of class names, from an image encoder that also reads text."""

import hashlib
import re
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from crma.encoders import backbones, cache, hub
from crma.encoders.frozen import FrozenEncoder

PROMPT = "an image of a {}."
MOST_NAMES = 1000  # each takes a CPU about as long as two photos
_WORD = re.compile(r"[^\W\d_]{2}")


def embed(encoder: FrozenEncoder, names: Sequence[str]) -> NDArray[np.float32] | None:
    """[K, D]; None if the encoder reads no text, or the names are not words."""
    if len(names) > MOST_NAMES or not any(map(_WORD.search, names)):
        return None
    _, folder = hub.fetch(encoder.hub_model)
    if hub.family(folder) != "open_clip":
        return None
    texts = [PROMPT.format(re.sub(r"[_\-\s]+", " ", name)) for name in names]
    keys = [hashlib.sha256(text.encode(errors="replace")).digest() for text in texts]
    store = cache.Store({"name": f"{encoder.name} (class names)", "revision": encoder.revision})
    known = store.get(keys)
    if new := {key: text for key, text in zip(keys, texts, strict=True) if key not in known}:
        library, place = hub.library("open_clip", "photos"), f"local-dir:{folder}"
        with backbones.loading(encoder.name, None):
            model, tokens = library.create_model(place).eval(), library.get_tokenizer(place)
            parts = tokens(list(new.values())).split(32)
            vectors = torch.cat([model.encode_text(part, normalize=True) for part in parts])
        found = dict(zip(new, vectors.numpy(), strict=True))
        store.put(found)
        known |= found
    return np.stack([known[key] for key in keys])
