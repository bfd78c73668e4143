"""Filling in the settings that a user left open. Only the sources' sizes and counts decide."""

from collections.abc import Collection
from dataclasses import replace
from statistics import median

from crma import nn
from crma.data.decode import longer_sides
from crma.data.folders import Listing
from crma.nn import published
from crma.settings import Settings

SMALL = 64  # images are small if their longer side is at most this, at the median
SMALL_SIZE = 32
PHOTO_ENCODER = "resnet18.tv_in1k"
PHOTO_SIZE = 112  # half the usual side is a quarter of the work, which a laptop can bear


def complete(settings: Settings, sources: Collection[Listing]) -> Settings:
    encoder, size = settings.encoder, SMALL_SIZE
    if encoder is None and _are_small(sources):
        encoder = "compact"
    elif encoder is None:
        encoder, size = published.describe(PHOTO_ENCODER)[0], PHOTO_SIZE
    elif encoder not in nn.BUILT_IN:
        encoder, size = published.describe(encoder)
    built_in = encoder in nn.BUILT_IN
    pretrained = settings.pretrained and not built_in
    images = sum(len(listing.ids) for listing in sources)
    steps = min(max(images // 40, 100), 2000) if pretrained else min(max(images // 4, 500), 1500)
    return replace(
        settings,
        encoder=encoder,
        pretrained=pretrained,
        image_size=settings.image_size or size,
        steps=settings.steps or steps,
        learning_rate=settings.learning_rate or (2e-3 if encoder == "compact" else 1e-3),
        batch_size=settings.batch_size or (32 if built_in else 16),
    )


def _are_small(sources: Collection[Listing]) -> bool:
    sides: list[int] = []
    for listing in sources:
        sides += longer_sides(listing.paths()[:: len(listing.ids) // 50 + 1])
    return not sides or median(sides) <= SMALL
