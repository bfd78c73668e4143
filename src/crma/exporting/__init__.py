"""A model as one ONNX file: its preprocessing, any frozen encoder, classifier and labels."""

import json
from typing import Any

from crma.blueprint import Blueprint
from crma.encoders import graphs
from crma.errors import CrmaError
from crma.exporting import core, feeds, steps
from crma.methods.base import Classifier
from crma.trust.watch import Watch
from crma.version import __version__

LARGEST = 2**31 - 1  # bytes, of any protocol buffer


def onnx_bytes(blueprint: Blueprint, classifier: Classifier, watch: Watch | None) -> bytes:
    onnx = graphs.onnx()
    taken = feeds.of(blueprint)
    model: Any = core.exported(blueprint, classifier, watch, taken)
    for feed in taken:
        if feed.step:
            steps.prepend(model, feed.name, feed.step)
    steps.append_labels(model, blueprint.classes)
    graphs.anonymise(model)
    described = {"classes": blueprint.classes, "inputs": {f.name: f.about for f in taken}}
    properties = {key: json.dumps(value) for key, value in described.items()}
    onnx.helper.set_model_props(model, properties | {"method": blueprint.method})
    model.producer_name, model.producer_version = "crma", __version__
    try:
        content = model.SerializeToString()
    except Exception:  # each implementation of protocol buffers has its own error for this
        content = b""
    if not 0 < len(content) <= LARGEST:
        raise CrmaError("The model is over ONNX's 2 GB for one file. Use a smaller --encoder.")
    return content
