"""A frozen encoder: each image or text goes through it once, and its embedding is cached."""

import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import lru_cache
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from crma import ranks
from crma.data.domain import Chunk
from crma.encoders import backbones, cache, early_features, graphs, int8, tokens
from crma.encoders.backbones import BATCH_TOKENS, Backbone
from crma.encoders.hub import HubModel
from crma.errors import CrmaError, plural
from crma.io import decode
from crma.io.decode import Framing
from crma.progress import Reporter

WINDOW = 256  # tokens. Longer windows cost more for each token.
BLOCK = 32  # samples per core between writes to the cache. A killed run loses no more than this.
BATCH_PIXELS = 32 * 224 * 224  # This bounds the memory of one forward pass.
TEXT_OVERHEAD = 20  # characters, for the fixed cost of encoding any text

Vector = NDArray[np.float32]


@dataclass(frozen=True)
class FrozenEncoder:
    kind: str  # image or text
    name: str
    revision: str | None
    precision: str
    size: int | None = None  # of images; None for the encoder's own
    prompt: str = ""  # goes before each text, in place of any that the encoder's files give
    has_early_features: bool = False

    @property
    def hub_model(self) -> HubModel:
        return HubModel(self.name, self.revision)

    @property
    def store(self) -> cache.Store:
        return cache.Store(asdict(self))

    def backbone(self) -> Backbone:
        loaded = backbones.load(self.hub_model, self.kind, self.size)
        if self.prompt:
            loaded.preparation["prompt"] = self.prompt
        return early_features.added_to(loaded) if self.has_early_features else loaded

    def keys(self, items: Sequence[Any]) -> list[bytes]:
        return [*map(decode.content_hash if self.kind == "image" else cache.text_key, items)]

    def cost(self, item: Any) -> int:
        """Return the work of encoding a sample, in images or in characters."""
        return 1 if self.kind == "image" else len(item) + TEXT_OVERHEAD

    def embed(
        self, items: Sequence[Any], device: torch.device, reporter: Reporter, origin: str
    ) -> Chunk:
        """Return embeddings [N, D], with NaN for unreadable images. The ranks share the work."""
        shard = items[ranks.rank() :: ranks.world_size()]
        empty = Chunk(np.empty(0), {})
        chunk = self._embed(shard, device, reporter, origin) if len(shard) else empty
        return chunk if ranks.world_size() == 1 else _all_gather(chunk, len(items))

    def _embed(
        self, items: Sequence[Any], device: torch.device, reporter: Reporter, origin: str
    ) -> Chunk:
        """Encode the samples that are not in the cache, and return the embeddings of all."""
        store, keys = self.store, self.keys(items)
        known = store.get(keys)
        new = {key: item for key, item in zip(keys, items, strict=True) if key and key not in known}
        reasons: dict[bytes, str] = {}
        if new:
            costs = {key: self.cost(item) for key, item in new.items()}
            order = sorted(new, key=lambda key: -costs[key])  # Similar lengths batch well.
            engine, waiting = self.engine(device, reporter), iter(order)
            title = f"Encoding {plural(len(new), self.kind)} of {origin}"
            with reporter.task(title, sum(costs.values()), counts=False) as advance:
                for results in engine.encode([new[key] for key in order]):
                    done = {next(waiting): result for result in results}
                    reasons |= {k: why for k, why in done.items() if isinstance(why, str)}
                    vectors = {k: v for k, v in done.items() if not isinstance(v, str)}
                    store.put(vectors)
                    known |= vectors
                    advance(sum(costs[key] for key in done))
        blank = np.full(len(next(iter(known.values()), ())), np.nan, np.float32)
        unreadable = {
            row: reasons.get(key) or decode.decode_all([items[row]], Framing(1)).unreadable[0]
            for row, key in enumerate(keys)
            if key not in known
        }
        return Chunk(np.stack([known.get(key, blank) for key in keys]), unreadable)

    def engine(self, device: torch.device, reporter: Reporter) -> Engine:
        store = self.store
        if self.precision == "int8" and not (store.folder / int8.ABOUT).exists():
            reporter.info(f"Converting {self.name} to int8. This is done once, and takes a while.")
        store.make()
        return _engine(self, store.folder, device)

    def graph(self) -> EncoderGraph:
        """Return the encoder in ONNX, in the precision that it runs in."""
        if self.precision == "int8":
            converted = self.engine(torch.device("cpu"), Reporter(quiet=True)).graph
            assert converted
            return EncoderGraph(
                graphs.onnx().load(self.store.folder / int8.GRAPH), converted.preparation
            )
        backbone = self.backbone()
        with backbones.loading(self.name, None):
            model = graphs.export_unbatched(*_for_export(backbone)).model_proto
        return EncoderGraph(model, backbone.preparation)


def _all_gather(chunk: Chunk, n_samples: int) -> Chunk:
    """Interleave the chunks of all ranks, of which rank `r` has the rows `r::n_ranks`."""
    n_ranks, content = ranks.world_size(), chunk.values.tobytes()
    reasons = ranks.all_gather(json.dumps([*chunk.unreadable.items()]).encode())
    embeddings, unreadable = np.empty((n_samples, 0), np.float32), dict[int, str]()
    for rank, pairs in enumerate(reasons):
        unreadable |= {rank + row * n_ranks: reason for row, reason in json.loads(pairs)}
        if (flat := np.frombuffer(ranks.broadcast_bytes(content, rank), np.float32)).size:
            shard = flat.reshape(len(embeddings[rank::n_ranks]), -1)
            if not embeddings.size:
                embeddings = np.full((n_samples, shard.shape[1]), np.nan, np.float32)
            embeddings[rank::n_ranks] = shard
    return Chunk(embeddings, dict(sorted(unreadable.items())))


class EncoderGraph(NamedTuple):
    model: Any
    preparation: dict[str, Any]


class Engine:
    """A loaded encoder. A sample is one or more parts: an image, or the windows of a text."""

    def __init__(self, encoder: FrozenEncoder, folder: Path, device: torch.device) -> None:
        self.encoder, self.device = encoder, device
        self.graph = int8.Graph(folder, self._convert) if encoder.precision == "int8" else None
        if self.graph:
            preparation = self.graph.preparation
        else:
            backbone = encoder.backbone()
            self.module, preparation = with_normalisation(backbone).to(device), backbone.preparation
        if encoder.kind == "image":
            self.framing = Framing(**preparation)
        else:
            self.tokeniser = tokens.Tokeniser(**preparation)

    def encode(self, items: Sequence[Any]) -> Iterator[list[Vector | str]]:
        """Yield blocks of embeddings in order. An unreadable image gives its reason instead.

        Threads decode and tokenise the next block while this one is used. In int8 they run the
        encoder too, each on a sample of its own.
        """
        workers = torch.get_num_threads()
        size = BLOCK * workers
        pool = ThreadPoolExecutor(workers)
        work: Callable[[Any], Any] = self._encode_one if self.graph else self._parts
        try:
            blocks = (pool.map(work, items[i : i + size]) for i in range(0, len(items), size))
            for block, _ in pairwise(chain(blocks, [iter(())])):
                yield list(block) if self.graph else self._encode_batched(list(block))
        finally:
            pool.shutdown(cancel_futures=True)

    def _parts(self, item: Any) -> list[NDArray[Any]] | str:
        if self.encoder.kind == "text":
            return self.tokeniser.windows(item, WINDOW)
        decoded = decode.decode_all([item], self.framing)
        return decoded.unreadable.get(0) or list(decoded.values)

    def _encode_one(self, item: Any) -> Vector | str:
        assert self.graph
        parts = self._parts(item)
        return parts if isinstance(parts, str) else self._pool([*map(self.graph, parts)])

    @torch.no_grad()
    def _encode_batched(self, samples: list[list[NDArray[Any]] | str]) -> list[Vector | str]:
        """Encode a block in batches of parts of similar length."""
        parts = [part for sample in samples if not isinstance(sample, str) for part in sample]
        waiting = sorted(range(len(parts)), key=lambda i: -len(parts[i]))
        vectors, is_text = dict[int, Vector](), self.encoder.kind == "text"
        while waiting:
            longest = len(parts[waiting[0]])
            size = max(1, BATCH_TOKENS // longest if is_text else BATCH_PIXELS // longest**2)
            indices, waiting = waiting[:size], waiting[size:]
            rows = [parts[i] for i in indices]
            batch = torch.from_numpy(tokens.padded(rows) if is_text else np.stack(rows))
            vectors |= zip(indices, self.module(batch.to(self.device)).cpu().numpy(), strict=True)
        ordered = (vectors[i] for i in range(len(parts)))
        return [
            s if isinstance(s, str) else self._pool([next(ordered) for _ in s]) for s in samples
        ]

    def _pool(self, vectors: list[Vector]) -> Vector:
        """Return the parts' mean at unit length, since its norm mostly reflects the domain."""
        mean = np.mean(vectors, axis=0)
        if not np.isfinite(mean).all():
            raise CrmaError(f"The encoder {self.encoder.name} overflows. Choose another --encoder.")
        return mean / max(np.linalg.norm(mean), np.float32(1e-12))

    def _convert(self, path: Path) -> dict[str, Any]:
        backbone = self.encoder.backbone()
        int8.write(*_for_export(backbone), path, self.encoder.name)
        return backbone.preparation


def _for_export(backbone: Backbone) -> tuple[nn.Module, Tensor]:
    """Return the encoder as it runs on one image or one window, and an example input."""
    for module in backbone.module.modules():
        if isinstance(module, backbones.SentenceEncoder):
            module.disable_padding()
            return with_normalisation(backbone), torch.ones(1, 7, dtype=torch.int64)
    size = backbone.preparation["size"]
    return with_normalisation(backbone), torch.zeros(1, size, size, 3, dtype=torch.uint8)


_engine = lru_cache(maxsize=2)(Engine)  # one for images and one for text


class _Normalise(nn.Module):
    """Converts pixels [B, S, S, 3] to an image encoder's input."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(backbone.mean))
        self.register_buffer("std", 255 * torch.tensor(backbone.std))

    def forward(self, pixels: Tensor) -> Tensor:
        return ((pixels.float() - self.mean) / self.std).permute(0, 3, 1, 2)


def with_normalisation(backbone: Backbone) -> nn.Module:
    before = [_Normalise(backbone)] if backbone.mean else []
    return nn.Sequential(*before, backbone.module).eval()
