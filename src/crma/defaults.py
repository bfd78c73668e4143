"""Filling in the settings that a user left open, and with them how samples become inputs.

Only the kinds, sizes and counts of the data decide.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

import numpy as np
import polars as pl
import torch

from crma import nn, ranks, review
from crma.blueprint import ADAPTER, OWN, Architecture
from crma.checks import columns, images, language
from crma.data import labels
from crma.data.decode import longer_sides
from crma.data.samples import Samples
from crma.encoders import backbones, hub
from crma.encoders.frozen import Frozen
from crma.encoders.hub import Published
from crma.errors import CrmaError, some
from crma.finding import Finding
from crma.inputs import Features, Inputs, Pixels, Tensors, Tokens
from crma.methods import METHODS
from crma.methods.crma import AST_WEIGHT
from crma.options import CrmaOptions, ViewOptions, flag
from crma.settings import Settings
from crma.survey import Survey
from crma.tables import kinds
from crma.tables.kinds import Use

SMALL = 64  # images are small if their longer side is at most this, at the median
SMALL_SIZE = 32
PHOTO_ENCODER, PHOTO_SIZE = "timm/ViT-B-16-SigLIP", 160
TEXT_ENCODER = language.ENGLISH_ENCODER
E5, E5_PROMPT = re.compile(r"e5-(small|base|large)(-v2)?$"), "query: "  # their cards ask for it
# Half the usual side is a quarter of the work, which a laptop can bear.
FINETUNED_ENCODER, FINETUNED_SIZE = "resnet18.tv_in1k", 112
FINETUNED_TOKENS = 256
WARMUP_SHARES = (0.1, 0.4)  # Short runs need the larger, to learn labels that are worth trusting.
FINETUNED_WARMUP_STEPS = 100  # New heads on a pretrained network have learnt the sources by then.
COMPACT_AST_WEIGHT = 2  # It learns from nothing, and gains from much more self-training.
FROZEN_BATCH_NORM = 0.5  # In a ResNet-18, that is its last two stages.
ON_VIEWS = ("auto", "crma-views", "source-views")  # their steps cost less, and more of them help

Pin = Callable[[Published], Published]


@dataclass(frozen=True)
class Design:
    """What a run will do with its data."""

    settings: Settings  # with nothing left open
    sources: dict[str, Samples]  # each with all the columns that are used
    uses: list[Use]  # of every column, used or not
    inputs: Inputs
    architecture: Architecture
    notes: list[str]
    findings: list[Finding]  # of the checks of the data

    @property
    def adapts(self) -> bool:
        return self.settings.method not in METHODS or METHODS[self.settings.method].sees_target


def _fetched(model: Published) -> Published:
    return hub.fetch(model)[0]


def frozen(
    kind: str, name: str | None, precision: str, size: int | None = None, pin: Pin = _fetched
) -> Frozen:
    """The named encoder of images or of text, or the default one."""
    if kind == "image":
        model = pin(hub.parse(name or PHOTO_ENCODER, kind))
        size = size or (None if name else PHOTO_SIZE)
        return Frozen(kind, model.name, model.revision, precision, size)
    model = pin(hub.parse(name or TEXT_ENCODER, kind))
    return Frozen(kind, model.name, model.revision, precision, prompt=_prompt(model))


def _prompt(model: Published) -> str:
    return E5_PROMPT if E5.search(model.name) else ""


def design(
    found: Survey,
    settings: Settings,
    device: torch.device,
    own: bool = False,
    pin: Pin = _fetched,
) -> Design:
    """`own` says that the user brings an extractor. `pin` gives an encoder its revision."""
    uses = kinds.decide(found.sources, found.target, settings, images=not own)
    used = tuple(use for use in uses if use.kind != "unused")
    notes = kinds.doubts(uses, list(found.sources.values()), found.target)
    sources = {name: with_all(source, used, notes) for name, source in found.sources.items()}
    as_given = own and len(used) == 1  # A user's extractor gets a lone array as it is.
    checked = columns.Checked(uses)
    if not as_given:
        # Labelled rows of the target share its faults, and would hide them.
        others = {name: each for name, each in sources.items() if name != review.SOURCE}
        checked = columns.check(uses, others, found.target, settings)
    uses, used = checked.uses, tuple(use for use in checked.uses if use.kind != "unused")
    sources = columns.mended(sources, checked.findings)
    (*levelled, target), of_images = images.levelled(used, [*sources.values(), found.target])
    sources = dict(zip(sources, levelled, strict=True))
    settings, of_text = _for_language(settings, used, [*levelled, target])

    choice = _Choice(settings, used, levelled, device, pin)
    settings, inputs, architecture = choice.own() if own else choice.ours()
    inputs = replace(checked.applied_to(inputs), image_levels=target.levels)
    settings = _schedule(settings, inputs, [len(source) for source in sources.values()])
    findings = [*checked.findings, *of_images, *of_text, *_of_tags(levelled)]
    return Design(settings, sources, uses, inputs, architecture, notes, findings)


def _for_language(
    settings: Settings, uses: Sequence[Use], domains: Sequence[Samples]
) -> tuple[Settings, list[Finding]]:
    """Choose a multilingual encoder for texts that are not in English, unless one is named."""
    held = {use.kind for use in uses}
    option = "text_encoder" if "image" in held or settings.text_encoder else "encoder"
    name = (getattr(settings, option) or TEXT_ENCODER).partition("@")[0]
    if "text" not in held or name != language.ENGLISH_ENCODER:
        return settings, []
    if not (languages := language.foreign(uses, domains)):
        return settings, []
    text, better = f"There are texts in {some(languages)}", language.MULTILINGUAL_ENCODER
    if getattr(settings, option):
        text += f", and {name} reads only English. Leave out {flag(option)}."
        return settings, [Finding("language", text, "doubtful")]
    text += f", so the multilingual encoder {better} is used. {flag(option)} names another."
    changed: dict[str, Any] = {option: better}
    return replace(settings, **changed), [Finding("language", text)]


def _of_tags(sources: Sequence[Samples]) -> list[Finding]:
    joined = labels.tag_sets(set().union(*(source.labels or () for source in sources)))
    text = (
        f"Labels such as {some(joined, 2)} seem to list several tags. There is one label a sample, "
        "so each combination is a class. To predict tags apart, run once for each, with a column "
        "of yes and no."
    )
    return [Finding("tags", text)] if joined else []


def with_all(source: Samples, used: Sequence[Use], notes: list[str]) -> Samples:
    lacking = [
        use
        for use in used
        if use.kind not in ("image", "vector") and kinds.find(source, use, len(used) == 1) is None
    ]
    if len(lacking) == len(used):
        raise CrmaError(
            f"{source} has none of the columns {some([use.name for use in used])}. Give its "
            "columns the names that the other tables have, or leave it out."
        )
    if lacking:
        notes.append(f"{source} has no column {some([u.name for u in lacking])}: taken as empty.")
    empty = pl.repeat(None, len(source), dtype=pl.String, eager=True)
    return replace(source, columns=source.columns | {use.key: empty for use in lacking})


def _schedule(settings: Settings, inputs: Inputs, sizes: list[int]) -> Settings:
    samples = sum(sizes)
    if isinstance(inputs, Features):
        steps, rate, size = min(max(samples // 20, 300), 3000), 1e-3, 64
    elif settings.encoder == "compact" and settings.method in ON_VIEWS:
        steps, rate, size = min(max(samples // 10, 600), 3000), 4e-3, max(64 // len(sizes), 16)
    elif settings.encoder in (*nn.BUILT_IN, None):
        steps, size = min(max(samples // 4, 500), 1500), 32
        rate = 2e-3 if settings.encoder == "compact" else 1e-3
    elif settings.pretrained:
        steps, rate, size = min(max(samples // 40, 100), 2000), 1e-3, 16
    else:
        steps, rate, size = min(max(samples // 4, 500), 1500), 1e-3, 16
    together = ranks.count()
    size = max(size + -size % together, 2 * together)
    if (given := settings.batch_size) and (given % together or given < 2 * together):
        raise CrmaError(
            f"{together} ranks share each batch, so --batch-size must be a multiple of {together}, "
            f"and at least {2 * together}."
        )
    if settings.graphs and together > 1:
        raise CrmaError("--graphs is for one process. Leave it out under torchrun.")
    if settings.epochs:
        steps = (
            math.ceil(round(settings.epochs * max(sizes) / (settings.batch_size or size), 6)) or 1
        )
    if not (settings.finetune and settings.pretrained):
        if settings.frozen_batch_norm:
            raise CrmaError(
                "--frozen-batch-norm is for a pretrained network that is trained. Add --finetune, "
                "or leave it out."
            )
    elif settings.frozen_batch_norm is None and not isinstance(inputs, Tokens):
        settings = replace(settings, frozen_batch_norm=FROZEN_BATCH_NORM)
    options = settings.method_options
    if isinstance(options, CrmaOptions) and options.warmup is None:
        options = replace(options, warmup=warmup(settings, inputs, settings.steps or steps))
    if isinstance(options, CrmaOptions) and options.ast_weight is None:
        is_compact = settings.encoder == "compact"
        options = replace(options, ast_weight=COMPACT_AST_WEIGHT if is_compact else AST_WEIGHT)
    if isinstance(options, ViewOptions):
        options = options.completed(settings.steps or steps, settings.augment)
    return replace(
        settings,
        method_options=options,
        steps=settings.steps or steps,
        learning_rate=settings.learning_rate or rate,
        batch_size=settings.batch_size or size,
    )


def warmup(settings: Settings, inputs: Inputs, steps: int) -> float:
    """Return the share of CRMA's steps that learn the sources before the target is trusted."""
    least, most = WARMUP_SHARES
    if isinstance(inputs, Features):
        return most
    if settings.finetune and settings.pretrained:
        return round(min(max(FINETUNED_WARMUP_STEPS / steps, least), most), 3)
    return least


Chosen = tuple[Settings, Inputs, Architecture]


@dataclass(frozen=True)
class _Choice:
    settings: Settings
    uses: tuple[Use, ...]
    sources: list[Samples]
    device: torch.device
    pin: Pin

    def ours(self) -> Chosen:
        settings, held = self.settings, {use.kind for use in self.uses}
        if "image" not in held:
            self._refuse("there are no images", "image_size")
            if not settings.pretrained:
                raise CrmaError("--no-pretrained is for images, and there are none. Leave it out.")
        if "text" not in held:
            self._refuse("there is no text", "text_encoder")
        if not held & {"image", "text"}:
            self._refuse("there are no images or texts", "encoder", "finetune", "precision")
        alone = len(self.uses) == 1
        if settings.encoder is None and held == {"image"} and self._are_small():
            return self._built_in("compact")
        built_in = "image" in held and settings.encoder in nn.BUILT_IN
        if not (built_in or settings.finetune or not settings.pretrained):
            return self._frozen(Architecture(ADAPTER))
        if not alone:
            raise CrmaError(
                "An encoder can be trained only on its own column, and this table has "
                f"{some([use.name for use in self.uses])}. Leave the others out with --ignore, or "
                "keep a pretrained encoder frozen."
            )
        if settings.precision == "int8":
            raise CrmaError("--precision int8 is for a frozen encoder, and this one is trained.")
        if built_in:
            return self._built_in(settings.encoder or "")
        return self._finetuned_images() if "image" in held else self._finetuned_text()

    def own(self) -> Chosen:
        """A user's extractor gets arrays as they are, images as pixels, and rows as vectors."""
        first, alone = self.uses[0], len(self.uses) == 1
        settings, architecture = self.settings, Architecture(OWN)
        if alone and first.kind == "image":
            self._refuse("you give an extractor", "encoder")
            size = settings.image_size or (SMALL_SIZE if self._are_small() else 224)
            return replace(settings, image_size=size), Pixels(self.uses, size), architecture
        if alone and first.kind == "vector":
            self._refuse("your extractor takes the arrays as they are", "encoder", "image_size")
            array = self.sources[0].columns[Inputs(self.uses).key(self.sources[0], first)]
            indices = np.issubdtype(array.dtype, np.signedinteger)
            dtype = "int64" if indices else "float32"
            return settings, Tensors(self.uses, list(array.shape[1:]), dtype), architecture
        return self._frozen(architecture)

    def _built_in(self, name: str) -> Chosen:
        size = self.settings.image_size or SMALL_SIZE
        settings = replace(self.settings, encoder=name, pretrained=False, image_size=size)
        return settings, Pixels(self.uses, size), Architecture(name)

    def _finetuned_images(self) -> Chosen:
        settings = self.settings
        given = settings.encoder or FINETUNED_ENCODER
        size = settings.image_size or (None if settings.encoder else FINETUNED_SIZE)
        if name := hub.timm_name(given):
            architecture, size = Architecture(name), size or backbones.own_size(name)
        elif settings.pretrained:
            model = self.pin(hub.parse(given, "image"))
            architecture, name = Architecture(model.name, model.revision, listed=False), str(model)
            size = size or backbones.own_size(model)
        else:
            hub.parse(given, "image")  # which offers the nearest name, if this one is mistyped
            raise CrmaError(f"--no-pretrained needs a model of timm's list, and {given} is none.")
        settings = replace(settings, encoder=name, image_size=size, finetune=settings.pretrained)
        return settings, Pixels(self.uses, size), architecture

    def _finetuned_text(self) -> Chosen:
        given = self.settings.text_encoder or self.settings.encoder or TEXT_ENCODER
        model = self.pin(hub.parse(given, "text"))
        return (
            replace(self.settings, encoder=str(model), text_encoder=None),
            Tokens(self.uses, model.name, model.revision, FINETUNED_TOKENS, _prompt(model)),
            Architecture(model.name, model.revision, listed=False, rescaled=True),
        )

    def _frozen(self, architecture: Architecture) -> Chosen:
        settings, held = self.settings, {use.kind for use in self.uses}
        if settings.precision == "bf16":
            raise CrmaError("--precision bf16 is for an encoder that is trained. Leave it out.")
        # int8 costs some encoders many points, so it is the default only where that is measured.
        named = {
            (name or "").partition("@")[0] for name in (settings.encoder, settings.text_encoder)
        }
        safe = self.device.type == "cpu" and named <= {"", PHOTO_ENCODER, TEXT_ENCODER}
        precision = settings.precision or ("int8" if safe else "fp32")
        encoders, text_name = {}, settings.text_encoder
        if "image" in held:
            image = frozen("image", settings.encoder, precision, settings.image_size, self.pin)
            settings = replace(settings, encoder=str(image.published), image_size=image.size)
            encoders["image"] = image
        else:
            text_name = text_name or settings.encoder
        if "text" in held:
            encoders["text"] = frozen("text", text_name, precision, pin=self.pin)
            pinned = str(encoders["text"].published)
            encoder, second = (settings.encoder, pinned) if "image" in held else (pinned, None)
            settings = replace(settings, encoder=encoder, text_encoder=second)
        settings = replace(settings, precision=precision if encoders else None)
        return settings, Features(self.uses, encoders), architecture

    def _are_small(self) -> bool:
        sides: list[int] = []
        for source in self.sources:
            pictures = Inputs(self.uses).items(source, self.uses[0])
            sides += longer_sides(pictures[:: len(source) // 50 + 1])
        return not sides or median(sides) <= SMALL

    def _refuse(self, reason: str, *options: str) -> None:
        for name in options:
            if getattr(self.settings, name):
                raise CrmaError(f"{flag(name)} has no use here, as {reason}. Leave it out.")
