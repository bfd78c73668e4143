"""Finding an encoder's files from its name, on huggingface.co or in a local folder."""

import hashlib
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crma import files
from crma.errors import CrmaError, import_extra, suggestion

# Only these are downloaded, so that no pickle or code is ever fetched.
FILES = ["*.safetensors", "*.json", "*.txt", "*.model"]
# What each kind of module of a sentence-transformers model keeps in its own folder.
MODULE_FILES = {"Pooling": ["config.json"], "Dense": ["config.json", "model.safetensors"]}
_PINNED = re.compile(r"(.+)@([0-9a-f]{40})")


@dataclass(frozen=True)
class HubModel:
    name: str  # a repository, or a folder's absolute path
    revision: str | None = None  # a commit, or a hash of the folder's files; None for the latest

    @property
    def is_folder(self) -> bool:
        return Path(self.name).is_absolute()

    def __str__(self) -> str:
        return f"{self.name}@{self.revision}" if self.revision else self.name


def parse(text: str, kind: str) -> HubModel:
    """Return the model that the user's name for an encoder means. `kind`: image, text or sound."""
    name, revision = match.groups() if (match := _PINNED.fullmatch(text)) else (text, None)
    path = files.as_path(name.removeprefix("local-dir:"))
    if path.is_absolute() or name.startswith(".") or any(path.glob("*config*.json")):
        return HubModel(str(path.absolute()), revision)
    name = name.removeprefix("hf-hub:").removeprefix("hf_hub:")
    if "/" not in name and kind != "sound":
        name = f"sentence-transformers/{name}" if kind == "text" else _repository(name)
    return HubModel(name, revision)


def timm_name(name: str) -> str | None:
    """Return a model's name in timm's registry with its weights' tag, or None if it is absent."""
    timm = import_extra("timm", "photos")
    name = name.removeprefix("hf-hub:").removeprefix("timm/")
    if name not in timm.list_models() and name not in timm.list_pretrained():
        return None
    config = timm.get_pretrained_cfg(name)
    architecture = name.partition(".")[0]
    return f"{architecture}.{config.tag}" if config and config.tag else architecture


def _repository(name: str) -> str:
    """Return the repository of timm's `resnet18`, or of open_clip's `ViT-B-32:openai`."""
    timm = import_extra("timm", "photos")
    if full := timm_name(name):
        repository = getattr(timm.get_pretrained_cfg(full), "hf_hub_id", None)
    else:
        open_clip = import_extra("open_clip", "photos")
        pairs = open_clip.list_pretrained(as_str=True)
        if name not in pairs:
            known = ["compact", "lenet", *timm.list_models(), *timm.list_pretrained(), *pairs]
            raise CrmaError(
                f"There is no image encoder {name}: give compact, lenet, a timm model, open_clip's "
                f"MODEL:WEIGHTS, a repository or a folder.{suggestion(name, known)}"
            )
        repository = open_clip.get_pretrained_cfg(*name.split(":")).get("hf_hub")
    if not repository:
        raise CrmaError(f"{name} has no weights on huggingface.co. Choose another --encoder.")
    return "/".join(repository.split("/")[:2])


def find_local(model: HubModel) -> tuple[HubModel, Path] | None:
    """Return the model with its revision, and its folder, or None if it must be downloaded."""
    if model.is_folder:
        return _local(model)
    hub = import_extra("huggingface_hub", "all")
    with suppress(OSError, ValueError):
        folder = _snapshot(hub, model, local_files_only=True)
        # A download may have been stopped, or another library have fetched only what it wanted.
        if _is_complete(folder):
            return HubModel(model.name, folder.name), folder
    return None


def _is_complete(folder: Path) -> bool:
    """Return whether a folder has every file that is needed to load its model."""
    if family(folder) == "timm":
        return True
    if "sampling_rate" in config(folder, "preprocessor_config.json"):  # a speech model
        return (folder / "config.json").is_file() and (folder / "model.safetensors").is_file()
    if family(folder) == "open_clip":
        return (folder / "open_clip_config.json").is_file()
    shards = config(folder, "model.safetensors.index.json").get("weight_map", {}).values()
    needed = {"modules.json", "config.json", "tokenizer_config.json", *shards}
    for module in config(folder, "modules.json"):
        kind, path = module["type"].rpartition(".")[2], module["path"]
        needed |= {f"{path}/{name}" for name in MODULE_FILES.get(kind, ())}
    vocabulary = ("tokenizer.json", "vocab.*", "*.model")
    return (
        all((folder / name).is_file() for name in needed)
        and any(any(folder.glob(pattern)) for pattern in vocabulary)
        and any(folder.glob("*.safetensors"))
    )


def fetch(model: HubModel) -> tuple[HubModel, Path]:
    """Return the model with its revision, and its folder. A local copy is never updated."""
    if local := find_local(model):
        return local
    hub = import_extra("huggingface_hub", "all")
    try:
        folder = _snapshot(hub, model, local_files_only=False)
    except Exception as error:  # the hub's client and its HTTP library share no base class
        if isinstance(error, hub.errors.GatedRepoError):
            raise CrmaError(
                f"The encoder {model.name} is gated. Accept its terms at https://huggingface.co/"
                f"{model.name}, and log in with `hf auth login`."
            ) from error
        revision = f" --revision {model.revision}" if model.revision else ""
        raise CrmaError(
            f"Could not get the encoder {model.name} from huggingface.co ({type(error).__name__})."
            " Check its name and the connection, and if it is private, log in with `hf auth login`."
            f" Or run `hf download {model.name}{revision}`"
            " on a connected machine, and copy its models--"
            f"{model.name.replace('/', '--')} folder into {hub.constants.HF_HUB_CACHE}."
        ) from error
    _must_hold_a_model(model.name, folder)
    return HubModel(model.name, folder.name), folder


def family(folder: Path) -> str:
    """Return the library that loads a folder: timm, open_clip or sentence_transformers."""
    if (folder / "model.safetensors").is_file() and "architecture" in config(folder):
        return "timm"
    clip = (folder / "open_clip_model.safetensors").is_file()
    return "open_clip" if clip else "sentence_transformers"


def config(folder: Path, name: str = "config.json") -> Any:
    try:
        return json.loads((folder / name).read_bytes()) if (folder / name).is_file() else {}
    except ValueError as error:
        raise CrmaError(f"{folder / name} is damaged ({error}). Get the encoder again.") from error


def _snapshot(hub: Any, model: HubModel, *, local_files_only: bool) -> Path:
    options = {"allow_patterns": FILES, "local_files_only": local_files_only}
    return Path(hub.snapshot_download(model.name, revision=model.revision, **options))


def _local(model: HubModel) -> tuple[HubModel, Path]:
    folder = Path(model.name)
    elsewhere = "Put it back, or give its place with --encoder."
    if not folder.is_dir():
        fix = elsewhere if model.revision else "Check the path."
        raise CrmaError(f"The encoder's folder {folder} does not exist. {fix}")
    _must_hold_a_model(model.name, folder)
    digest = hashlib.sha256()
    for path in sorted(path for pattern in FILES for path in folder.rglob(pattern)):
        if not any(map(files.is_clutter, path.relative_to(folder).parts)):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    revision = digest.hexdigest()[:40]
    if model.revision not in (None, revision):
        raise CrmaError(f"{folder} is not the encoder that the model was trained with. {elsewhere}")
    return HubModel(model.name, revision), folder


def _must_hold_a_model(name: str, folder: Path) -> None:
    """Require safetensors beside every pickle, since the libraries then ignore the pickle."""
    pickled = {path.parent for path in folder.rglob("pytorch_model.bin")}
    if not all(any(parent.glob("*.safetensors")) for parent in {folder, *pickled}):
        raise CrmaError(
            f"The encoder {name} has no weights in the safetensors format, and pickles are never "
            "loaded. Convert its weights, or choose another --encoder."
        )
