"""timm's models as extractors."""

from typing import Any

import torch

from crma.errors import CrmaError, suggestion
from crma.nn.extractors import Extractor

WIDEST_HEAD = 1000  # the paper's heads are 512 wide on ResNet-18, and 1000 on ResNet-101


def _timm(name: str) -> Any:
    try:
        import timm
    except ImportError:
        raise CrmaError(
            f"The network {name} needs timm. Install it with `pip install timm`, or use "
            "--encoder compact, which is built in but starts from nothing."
        ) from None
    return timm


def describe(name: str) -> tuple[str, int]:
    """A model's full name, with the tag of its weights, and the image size that it was made for."""
    timm = _timm(name)
    name = name.removeprefix("hf-hub:").removeprefix("timm/")
    known = [*timm.list_models(), *timm.list_pretrained()]
    if name not in known:
        hint = suggestion(name, ["compact", "lenet", *known])
        raise CrmaError(f"There is no network {name}: give compact, lenet or a timm model.{hint}")
    config = timm.get_pretrained_cfg(name)
    if config is None:
        return name, 224
    architecture = name.partition(".")[0]
    return f"{architecture}.{config.tag}" if config.tag else architecture, config.input_size[-1]


def extractor(name: str, size: int, pretrained: bool) -> Extractor:
    timm = _timm(name)
    name, _ = describe(name)
    config = timm.get_pretrained_cfg(name)
    arguments: dict[str, Any] = {"num_classes": 0, "pretrained": pretrained}
    if pretrained:
        arguments["pretrained_cfg_overlay"] = {"file": _weights(name, config), "custom_load": False}
    if config and config.fixed_input_size:
        arguments["img_size"] = size
    try:
        module = timm.create_model(name, **arguments)
        with torch.no_grad():
            width = module.eval()(torch.zeros(1, 3, size, size)).shape[1]
    except (AssertionError, RuntimeError, TypeError, ValueError) as error:
        raise CrmaError(
            f"{name} does not run on images of {size} pixels ({error}). Leave out --image-size, "
            "or choose another --encoder."
        ) from error
    inputs = timm.data.resolve_model_data_config(module)
    widths = (width, min(width, WIDEST_HEAD))
    return Extractor(module.train(), widths, False, pretrained, inputs["mean"], inputs["std"])


def _weights(name: str, config: Any) -> str:
    """The path of a model's safetensors file. Left to itself, timm may load a pickle instead."""
    from huggingface_hub import hf_hub_download

    if not (config and config.hf_hub_id):
        raise CrmaError(
            f"{name} has no weights on huggingface.co. Choose another --encoder, or train it "
            "from nothing with --no-pretrained."
        )
    try:
        return hf_hub_download(config.hf_hub_id, "model.safetensors")
    except Exception as error:  # the hub's client and its HTTP library share no base class
        raise CrmaError(
            f"Could not get model.safetensors from huggingface.co/{config.hf_hub_id} "
            f"({type(error).__name__}). Check the connection, or run `hf download "
            f"{config.hf_hub_id} model.safetensors` elsewhere and copy that cache here."
        ) from error
