"""All that is known of the older formats of the run folder. Other code sees only the current one.

Every release must open every earlier format. `tests/saved_runs` has runs of each.
"""

from typing import Any

from crma.tasks.positive import usual_positive

Json = dict[str, Any]

FORMAT = 10


def migrate(file: str, content: Json) -> Json:
    """Return the content of one of a run's files, as the current format would have it.

    A model that is saved again keeps its old records, so those are judged by their keys alone.
    """
    return _BY_FILE[file](content)


def needs_checksum(description: Json) -> bool:
    return description["format"] >= 4 or "sha256" in description


def _description(content: Json) -> Json:
    spec = content["blueprint"]
    if content["format"] == 1:  # It knew only networks that are trained on folders of images.
        image = {"name": "image", "kind": "image"}
        spec = {key: spec[key] for key in ("method", "classes", "source_counts")} | {
            "architecture": {"name": spec["encoder"]},
            "inputs": {"kind": "pixels", "uses": [image], "size": spec["image_size"]},
        }
    added: Json = {
        "label_type": "str",
        "layout": {},
        "target_value": None,
        "members": {},
        "trained_on": {},
        "positive": usual_positive(spec["classes"], spec["source_counts"]),
        "regression": None,
        "purposes": dict.fromkeys(spec.get("trained_on", ()), "unknown"),
        "trained_counts": None,
        "is_corrected": False,
    }
    return content | {"blueprint": added | spec}


def _weights(tensors: Json) -> Json:
    """Before format 5, a network kept a count that only training used.

    Before format 6, the label was always the likeliest class. Before format 8, the calibrator only
    undid the decision weights, and every sample got a label. Before format 9, no groups of
    new samples were found.
    """
    if "watch.power" in tensors:
        weights = tensors.get("watch.decision_weights", tensors["watch.power"].new_ones(()))
        added = {"decision_weights": weights, "class_prior_ratio": 1 / weights}
        added["least_confidence"] = weights.new_zeros(())
        tensors = {f"watch.{name}": tensor for name, tensor in added.items()} | tensors
    if "watch.usual" in tensors:
        parts = ("centre", "even", "stretched", "directions", "phases")
        names = ("weight", "chances", *(f"kernel.{part}" for part in parts))
        tensors = {f"watch.groups.{name}": tensors["watch.usual"][:0] for name in names} | tensors
    return {name: tensor for name, tensor in tensors.items() if not name.endswith("first_shares")}


def _summary(content: Json) -> Json:
    added: Json = {"estimated_accuracy": None, "verdict": None, "auto": None, "unfamiliar": 0}
    content = added | {"checks": [], "columns": {}, "unused_columns": {}} | content
    added = dict.fromkeys(("estimated_auc", "class_shares", "decision_rule", "predicted_values"))
    added |= {"target_labels": None, "new_groups": []}
    content = (
        added | {"task": "classification", "estimate": content["estimated_accuracy"]} | content
    )
    if content["auto"]:
        content["auto"] = {"site_offset": 0} | content["auto"]
    if content["verdict"]:
        content["verdict"] = {"status": None, "copies": 0, "collapse": None} | content["verdict"]
    return content


_BY_FILE = {"model.json": _description, "model.safetensors": _weights, "summary.json": _summary}
