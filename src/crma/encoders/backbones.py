"""Pretrained models as PyTorch modules, each with the preprocessing that it was made for."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from crma.encoders import hub
from crma.encoders.hub import HubModel
from crma.encoders.tokens import PAD
from crma.errors import CrmaError, import_extra
from crma.io.decode import Framing
from crma.nn.extractors import Extractor

WIDEST_HEAD = 1000  # the paper's heads are 512 wide on ResNet-18, and 1000 on ResNet-101
USUAL_SIZE = 224  # pixels, as for most ImageNet models
BATCH_TOKENS = 4096  # This bounds the memory of one forward pass.
LONGEST_WINDOW = 512  # tokens. Attention's cost grows with the square.


@dataclass(frozen=True)
class Backbone:
    """`module` takes normalised images [B, 3, S, S], or token ids [B, L] padded with `PAD`."""

    module: nn.Module
    width: int
    preparation: dict[str, Any]  # the arguments of a `Framing`, or of a `Tokeniser`
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()

    def extractor(self, pretrained: bool) -> Extractor:
        widths = (self.width, min(self.width, WIDEST_HEAD))
        return Extractor(self.module.train(), widths, False, pretrained, self.mean, self.std)


def load(model: HubModel, kind: str, size: int | None = None) -> Backbone:
    """Load a text encoder, or an image encoder at its native size or at `size` pixels."""
    _, folder = hub.fetch(model)
    family = hub.family(folder)
    if (family == "sentence_transformers") != (kind == "text"):
        wanted = "a sentence-embedding" if kind == "text" else "a timm or open_clip"
        raise CrmaError(f"{model.name} cannot encode {kind}s here. Give {wanted} model.")
    with loading(model.name, size):
        if family == "timm":
            timm = import_extra("timm", "photos")
            module = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0)
            return _from_timm(module, size)
        return _from_open_clip(folder, size) if family == "open_clip" else _from_sentences(folder)


def from_timm_registry(name: str, size: int, pretrained: bool) -> Backbone:
    """Build a model from timm's registry. Unless it is `pretrained`, no files are needed."""
    timm = import_extra("timm", "photos")
    config = timm.get_pretrained_cfg(name)
    arguments: dict[str, Any] = {"pretrained": pretrained, "num_classes": 0}
    if config and config.fixed_input_size:
        arguments["img_size"] = size
    if pretrained:
        model, folder = hub.fetch(hub.parse(name, "image"))
        if not (folder / "model.safetensors").is_file():
            raise CrmaError(f"{name} has only open_clip's weights. Give it as {model}.")
        weights = str(folder / "model.safetensors")
        arguments["pretrained_cfg_overlay"] = {"file": weights, "custom_load": False}
    with loading(name, size):
        return _from_timm(timm.create_model(name, **arguments), size)


def native_size(model: str | HubModel) -> int:
    """Return a model's native image size. A string is a name in timm's registry."""
    if isinstance(model, HubModel):
        return load(model, "image").preparation["size"] if hub.find_local(model) else USUAL_SIZE
    config = import_extra("timm", "photos").get_pretrained_cfg(model)
    return config.input_size[-1] if config else USUAL_SIZE


@contextmanager
def loading(name: str, size: int | None) -> Iterator[None]:
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except CrmaError:
        raise
    except Exception as error:  # three libraries, and a folder that may hold anything
        where = f" on images of {size} pixels" if size else ""
        raise CrmaError(
            f"The encoder {name} does not run{where} ({type(error).__name__}: {str(error)[:300]}). "
            f"{'Leave out --image-size, or c' if size else 'C'}hoose another --encoder."
        ) from error


def _from_timm(module: nn.Module, size: int | None) -> Backbone:
    config = import_extra("timm", "photos").data.resolve_model_data_config(module)
    crop = None if config["crop_mode"] == "squash" else min(config["crop_pct"], 1)
    size = size or config["input_size"][-1]
    _resize(module, size)
    return _image_backbone(module, Framing(size, config["interpolation"], crop), config)


def _from_open_clip(folder: Path, size: int | None) -> Backbone:
    vision = hub.config(folder, "open_clip_config.json")["model_cfg"]["vision_cfg"]
    is_timm = "timm_model_name" in vision
    create = import_extra("open_clip", "photos").create_model
    forced_size = None if is_timm else size
    model = create(f"local-dir:{folder}", force_image_size=forced_size, pretrained_text=False)
    tower, config = model.visual, model.visual.preprocess_cfg
    size = size or (config["size"] if isinstance(config["size"], int) else config["size"][0])
    if is_timm:
        _resize(tower.trunk, size)
    crop = 1 if config["resize_mode"] == "shortest" else None
    return _image_backbone(tower, Framing(size, config["interpolation"], crop), config)


def _resize(module: Any, size: int) -> None:
    """Fit a timm transformer to images of `size` pixels.

    On a smaller grid, each patch takes the embedding of the nearest old position. timm would blend
    neighbours, and SigLIP does not recognise such blends as positions at all.
    """
    patches = getattr(module, "patch_embed", None)
    if not hasattr(module, "set_input_size") or getattr(patches, "img_size", 0) == (size, size):
        return
    old, grid = getattr(module, "pos_embed", None), getattr(patches, "grid_size", None)
    module.set_input_size(img_size=(size, size))
    if old is not None and old.ndim == 3 and grid and module.patch_embed.grid_size < grid:
        n_prefix = old.shape[1] - grid[0] * grid[1]  # Class tokens come before the patches.
        square, new_grid = old[:, n_prefix:].mT.unflatten(2, grid), module.patch_embed.grid_size
        nearest = nn.functional.interpolate(square, new_grid, mode="nearest-exact")
        module.pos_embed.copy_(torch.cat([old[:, :n_prefix], nearest.flatten(2).mT], dim=1))


def _image_backbone(module: nn.Module, framing: Framing, config: dict[str, Any]) -> Backbone:
    width = module.eval()(torch.zeros(1, 3, framing.size, framing.size)).shape[1]
    return Backbone(module, width, asdict(framing), tuple(config["mean"]), tuple(config["std"]))


class SentenceEncoder(nn.Module):
    """A sentence-transformers model on token ids."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self.padded = model, True
        self.pad_id = model.tokenizer.pad_token_id or 0

    def disable_padding(self) -> None:
        """Skip attention masks, which would take a seventh of the time in ONNX Runtime."""
        self.padded = False
        self.model.transformers_model.set_attn_implementation("eager")

    def forward(self, tokens: Tensor) -> Tensor:
        if not self.padded:
            return self.model({"input_ids": tokens})["sentence_embedding"]
        capturing = tokens.is_cuda and torch.cuda.is_current_stream_capturing()
        if capturing or tokens.is_meta or torch.compiler.is_compiling():  # shapes must be fixed
            return self._embed(tokens)
        # Texts of similar length are batched together, to save padding. Several batches use
        # gradient checkpointing, so that only one batch's activations are held at a time.
        lengths, order = (tokens != PAD).sum(1).sort(descending=True, stable=True)
        batches = _batches(lengths.tolist())
        parts = [tokens[order[rows], :longest] for rows, longest in batches]
        if len(parts) > 1 and torch.is_grad_enabled():
            embedded = [checkpoint(self._embed, part, use_reentrant=False) for part in parts]
        else:
            embedded = [self._embed(part) for part in parts]
        return torch.cat(embedded)[order.argsort()]

    def _embed(self, tokens: Tensor) -> Tensor:
        mask = tokens != PAD
        ids = tokens.long().where(mask, self.pad_id)
        return self.model({"input_ids": ids, "attention_mask": mask.long()})["sentence_embedding"]


def _batches(lengths: list[int]) -> Iterator[tuple[slice, int]]:
    """Yield the rows of each batch and their greatest length. `lengths` must be descending."""
    start = 0
    while start < len(lengths):
        longest = max(lengths[start], 1)
        yield slice(start, start := start + max(BATCH_TOKENS // longest, 1)), longest


def _from_sentences(folder: Path) -> Backbone:
    library = import_extra("sentence_transformers", "text")
    import_extra("transformers", "text").logging.disable_progress_bar()
    model = library.SentenceTransformer(
        str(folder), device="cpu", local_files_only=True, model_kwargs={"use_safetensors": True}
    )
    module = SentenceEncoder(model.float()).eval()
    preparation = {
        "tokeniser": model.tokenizer.backend_tokenizer.to_str(),
        "longest": min(model.max_seq_length or LONGEST_WINDOW, LONGEST_WINDOW),
        "prompt": model.prompts.get(model.default_prompt_name) or "",
        "lower": bool(getattr(model[0], "do_lower_case", False)),
    }
    return Backbone(module, module(torch.ones(1, 4, dtype=torch.int64)).shape[1], preparation)
