"""Images as pixels, for a network that is trained. Under a frozen encoder they are a table."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from statistics import median, mode
from typing import Any

import joblib
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from crma import nn, ranks
from crma.config.settings import ReadOptions, Settings
from crma.data import augment
from crma.data.batches import as_inputs
from crma.data.domain import Chunk, DomainData, row_hashes
from crma.data.raw import RawDomain
from crma.encoders import backbones, hub
from crma.encoders.hub import HubModel
from crma.errors import CrmaError
from crma.io.decode import Framing, ImageSource, band_counts, decode_all, longer_sides
from crma.io.streamed import StreamedImages
from crma.io.unreadable import report_unreadable
from crma.modalities.base import SMALL_NETWORK, Choice, Preprocessor, ReadContext, Request, Schedule
from crma.modalities.onnx_inputs import InputGraph, OnnxInput, depth_metadata
from crma.nn.architecture import CUSTOM, Architecture
from crma.nn.extractors import Extractor, compact

SMALL_SIDE = 64  # Images are small if their longer side is at most this, at the median.
SMALL_SIZE, MEASURED_IMAGES = 32, 50  # what those are resized to, and how many a source shows
# Half the usual side is a quarter of the work, which a laptop can bear.
FINETUNED_ENCODER, FINETUNED_SIZE = "resnet18.tv_in1k", 112
COMPACT = SMALL_NETWORK._replace(learning_rate=2e-3)
# These methods have one update a step, so steps cost less, and more of them help.
ONE_UPDATE_METHODS = ("auto", "crma-views", "source-views")
COMPACT_WITH_ONE_UPDATE, ALL_SOURCES_BATCH = Schedule(10, 600, 3000, 4e-3, 16), 64
BANDS_SEEN = 5  # images of each source
SKETCH_GRID = 4  # patches along a side

CHUNK = 256  # images
MOST_HELD = 1.6e9  # bytes of decoded images
# Small images are decoded mostly under Python's lock, so only processes speed them up. Below
# this many files, starting processes costs more than it saves.
FILES_FOR_PROCESSES, MOST_WORKERS = 5000, 16


@dataclass(frozen=True)
class ImagePreprocessor(Preprocessor):
    kind = "pixels"
    gives_pixels = is_augmented = True
    size: int
    n_bands: int = 3

    @classmethod
    def recognise(cls, request: Request) -> Choice | None:
        settings, encoder = request.settings, request.settings.encoder
        if (n_bands := _n_bands(request)) != 3:
            return cls._of_bands(request, n_bands)
        if request.has_extractor:
            if not request.is_only("image"):
                return None
            request.refuse("you give an extractor", "encoder")
            usual = SMALL_SIZE if _are_small(request) else backbones.USUAL_SIZE
            return cls._choice(request, Architecture(CUSTOM), settings.image_size or usual)
        if encoder is None and request.kinds == {"image"} and _are_small(request):
            return cls._built_in(request, "compact")
        is_trained = encoder in nn.BUILT_IN or settings.finetune or not settings.pretrained
        if "image" not in request.kinds or not is_trained:
            return None
        request.must_allow_training_an_encoder()
        if encoder and encoder in nn.BUILT_IN:
            return cls._built_in(request, encoder)
        return cls._from_hub(request)

    @classmethod
    def _choice(
        cls, request: Request, architecture: Architecture, size: int, **changes: Any
    ) -> Choice:
        settings = replace(request.settings, image_size=size, **changes)
        return Choice(settings, cls(request.columns, size), architecture)

    @classmethod
    def _built_in(cls, request: Request, name: str) -> Choice:
        size = request.settings.image_size or SMALL_SIZE
        return cls._choice(request, Architecture(name), size, encoder=name, pretrained=False)

    @classmethod
    def _of_bands(cls, request: Request, n_bands: int) -> Choice:
        """Pretrained encoders take colour alone, so the compact network learns all the bands."""
        settings = request.settings
        if request.has_extractor or settings.finetune or settings.encoder not in (None, "compact"):
            raise CrmaError(
                f"The images have {n_bands} bands, and only --encoder compact takes them all. To "
                "use another network, save the three bands that matter most as colour images."
            )
        request.must_allow_training_an_encoder()
        size = settings.image_size or (SMALL_SIZE if _are_small(request) else SMALL_SIDE)
        settings = replace(settings, image_size=size, encoder="compact", pretrained=False)
        return Choice(settings, cls(request.columns, size, n_bands), Architecture("compact"))

    @classmethod
    def _from_hub(cls, request: Request) -> Choice:
        settings = request.settings
        given = settings.encoder or FINETUNED_ENCODER
        size = settings.image_size or (None if settings.encoder else FINETUNED_SIZE)
        if name := hub.timm_name(given):
            architecture, size = Architecture(name), size or backbones.native_size(name)
        elif settings.pretrained:
            model = request.resolve_revision(hub.parse(given, "image"))
            architecture, name = Architecture(model.name, model.revision, listed=False), str(model)
            size = size or backbones.native_size(model)
        else:
            hub.parse(given, "image")  # which offers the nearest name, if this one is mistyped
            raise CrmaError(f"--no-pretrained needs a model of timm's list, and {given} is none.")
        return cls._choice(request, architecture, size, encoder=name, finetune=settings.pretrained)

    def example(self) -> Tensor:
        return torch.zeros(2, self.size, self.size, self.n_bands, dtype=torch.uint8)

    def build_extractor(self, architecture: Architecture, pretrained: bool) -> Extractor:
        if not architecture.listed:
            model = HubModel(architecture.name, architecture.revision)
            return backbones.load(model, "image", self.size).extractor(pretrained)
        if self.n_bands != 3:
            return compact(self.size, self.n_bands)
        if architecture.name in nn.BUILT_IN:
            return nn.BUILT_IN[architecture.name](self.size)
        return backbones.from_timm_registry(architecture.name, self.size, pretrained).extractor(
            pretrained
        )

    def onnx_inputs(self, read_options: ReadOptions) -> InputGraph:
        metadata = asdict(Framing(self.size)) | depth_metadata(self.image_levels)
        return InputGraph([OnnxInput.of(self.columns, self.example(), metadata)])

    def describe(self, network: str) -> str:
        return f"{network} at {self.size} pixels" + f", in {self.n_bands} bands" * (
            self.n_bands != 3
        )

    def schedule(self, settings: Settings, n_sources: int) -> Schedule:
        if settings.encoder != "compact":
            is_small = settings.encoder in nn.BUILT_IN
            return SMALL_NETWORK if is_small else super().schedule(settings, n_sources)
        if settings.method not in ONE_UPDATE_METHODS:
            return COMPACT
        batch_size = max(ALL_SOURCES_BATCH // n_sources, COMPACT_WITH_ONE_UPDATE.batch_size)
        return COMPACT_WITH_ONE_UPDATE._replace(batch_size=batch_size)

    def perturb(self, batch: Tensor) -> Tensor:
        return augment.strong(batch, "shape")

    def _sketch_block(self, values: Tensor) -> Tensor:
        """Return the colour and the contrast of each of a few patches."""
        images = as_inputs(values) / 255
        mean, square = (functional.adaptive_avg_pool2d(x, SKETCH_GRID) for x in (images, images**2))
        return torch.cat([mean, (square - mean**2).clamp_min(0).sqrt()], dim=1).flatten(1)

    def transform(self, raw: RawDomain, context: ReadContext) -> Iterator[Chunk]:
        return self._decoded(self.items(raw, self.columns[0]), str(raw), context)

    def read_all(self, domains: Sequence[RawDomain], context: ReadContext) -> list[DomainData]:
        if sum(map(len, domains)) * self.example()[0].numel() <= MOST_HELD:
            return super().read_all(domains, context)
        context.reporter.info(
            "The images are too many to hold, so they are read as they are needed."
        )
        return [self._streamed(raw, context) for raw in domains]

    def _streamed(self, raw: RawDomain, context: ReadContext) -> DomainData:
        """One pass finds the unreadable images and hashes the others. Ranks share it."""
        pictures, unreadable = self.items(raw, self.columns[0]), dict[int, str]()
        rows = np.array_split(np.arange(len(raw)), ranks.world_size())[ranks.rank()].tolist()
        hashes, done = [], 0
        for chunk in self._decoded([pictures[row] for row in rows], str(raw), context):
            unreadable |= {rows[done + index]: why for index, why in chunk.unreadable.items()}
            hashes.append(row_hashes(chunk.values).tobytes())
            done += len(chunk.values)
        all_hashes = np.frombuffer(b"".join(ranks.all_gather(b"".join(hashes))), "<u8")
        reasons = ranks.all_gather(json.dumps([*unreadable.items()]).encode())
        unreadable = {row: why for of_rank in reasons for row, why in json.loads(of_rank)}
        report_unreadable(raw, unreadable, context.reporter)
        values: Any = StreamedImages(pictures, self.size, unreadable, _n_workers(), self.n_bands)
        return DomainData.from_raw(raw, values, unreadable, all_hashes)

    def _decoded(
        self, pictures: Sequence[ImageSource], origin: str, context: ReadContext
    ) -> Iterator[Chunk]:
        framing, n_workers = Framing(self.size), _n_workers()
        n_files = sum(isinstance(getattr(each, "picture", each), str) for each in pictures)
        prefer = "processes" if n_files >= FILES_FOR_PROCESSES else "threads"
        # Waves keep the workers from running far ahead of a slow consumer and filling the memory.
        wave = CHUNK * n_workers * (16 if self.size <= SMALL_SIDE else 1)
        with (
            joblib.Parallel(n_workers, prefer=prefer, max_nbytes=None) as pool,
            context.reporter.task(f"Reading {origin}", len(pictures)) as advance,
        ):
            for first in range(0, len(pictures), wave):
                starts = range(first, min(first + wave, len(pictures)), CHUNK)
                parts = (pictures[start : start + CHUNK] for start in starts)
                for chunk in pool(
                    joblib.delayed(decode_all)(part, framing, self.n_bands) for part in parts
                ):
                    yield chunk
                    advance(len(chunk.values))


def _n_bands(request: Request) -> int:
    """Return the commonest number among a few images of each source."""
    column = next((column for column in request.columns if column.kind == "image"), None)
    lookup, few = Preprocessor(request.columns), (s.thinned(BANDS_SEEN) for s in request.sources)
    pictures = (
        [picture for source in few for picture in lookup.items(source, column)] if column else []
    )
    return mode([*band_counts(pictures)] or [3])


def _are_small(request: Request) -> bool:
    sides: list[int] = []
    for source in request.sources:
        pictures = Preprocessor(request.columns).items(source, request.columns[0])
        sides += longer_sides(pictures[:: len(source) // MEASURED_IMAGES + 1])
    return not sides or median(sides) <= SMALL_SIDE


def _n_workers() -> int:
    """Return how many may decode. Ranks on one machine share its cores."""
    local_ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return min(max(joblib.cpu_count() // local_ranks, 1), MOST_WORKERS)
