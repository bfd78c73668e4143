"""All that an unfinished run needs to go on, in one safetensors file."""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save_file
from torch import Tensor, nn

from crma import files
from crma.errors import CrmaError
from crma.training import devices
from crma.training.trainer import Trainer


def portable(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return copies that safetensors accepts: on the CPU, contiguous, and sharing no memory."""
    return {
        name: tensor.to("cpu", memory_format=torch.contiguous_format, copy=True).contiguous()
        for name, tensor in tensors.items()
    }


def save(path: Path, trainer: Trainer, seconds: float) -> None:
    tensors = {f"method/{name}": value for name, value in trainer.method.state_dict().items()}
    for name, weight in trainer.method.named_parameters():
        for part, value in trainer.optimiser.state.get(weight, {}).items():
            tensors[f"adam/{name}/{part}"] = value
    tensors[f"random/{trainer.device.type}"] = devices.random_state(trainer.device)
    tensors["done"], tensors["seconds"] = torch.tensor(trainer.done), torch.tensor(seconds)
    tensors["history"] = trainer.history.saved()
    with files.atomic(path) as draft:
        try:
            save_file(portable(tensors), draft)
        except SafetensorError as error:
            raise CrmaError(f"Could not write {path} ({error}). Is the disk full?") from error


def restore(content: bytes, path: Path | None, trainer: Trainer) -> float:
    """Put `trainer` where the checkpoint left off, and return the seconds spent until then."""
    try:
        tensors = load(content)
        trainer.method.load_state_dict(_with_prefix("method/", tensors))
    except (SafetensorError, RuntimeError) as error:
        raise CrmaError(
            f"{path or 'The checkpoint'} is damaged. Delete it to start the run again."
        ) from error
    for name, weight in trainer.method.named_parameters():
        if state := _with_prefix(f"adam/{name}/", tensors):
            trainer.optimiser.state[weight] = {
                part: _in_layout_of_weight(part, value, weight) for part, value in state.items()
            }
    if (random := tensors.get(f"random/{trainer.device.type}")) is not None:
        devices.set_random_state(trainer.device, random)
    if "history" in tensors:
        trainer.history.restore(tensors["history"])
    trainer.done = int(tensors["done"])
    return float(tensors["seconds"])


def _with_prefix(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def _in_layout_of_weight(part: str, value: Tensor, weight: nn.Parameter) -> Tensor:
    """Fused Adam walks a weight and its moments in memory order, so their layouts must match."""
    if part == "step":
        return value.to(weight.device, copy=True)
    return torch.empty_like(weight).copy_(value)
