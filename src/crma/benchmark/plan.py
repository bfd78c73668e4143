"""What a benchmark compares: its rows, and the settings of each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from crma.config.method_options import CrmaOptions
from crma.config.options import names
from crma.config.registry import METHODS, method_options
from crma.config.settings import Settings
from crma.errors import CrmaError, suggestion

COMBINE, SINGLE_BEST = "source-combine", "single-best"
PARTS = {"intra": "IntraDA", "inter": "InterDA", "ast": "AST"}
LAMBDAS = (0, 0.01, 0.1, 1, 10)

# Table 1 of the paper. All that the table leaves open is as in any other run.
_PAPER = {"learning_rate": 1e-3}
_RESNET = _PAPER | {"finetune": True, "image_size": 224, "batch_size": 16}
PRESETS: dict[str, dict[str, Any]] = {
    "digits5": _PAPER | {"encoder": "lenet", "image_size": 32, "batch_size": 128, "epochs": 50},
    "pacs": _RESNET | {"encoder": "resnet18.tv_in1k", "epochs": 100},
    "domainnet": _RESNET | {"encoder": "resnet101.tv_in1k", "epochs": 10},
}
PRESET_SEEDS = 5


@dataclass(frozen=True)
class Row:
    name: str  # of its runs' folders. Rows of equal settings share it, and so share their runs.
    title: str
    method: str = "crma"
    options: dict[str, Any] = field(default_factory=dict)
    single_best: bool = False


def comparison(methods: Sequence[str], protocols: Sequence[str]) -> list[Row]:
    """Return a row for each method, and for a single-source one, a row for each protocol."""
    for protocol in protocols:
        if protocol not in (COMBINE, SINGLE_BEST):
            hint = suggestion(protocol, (COMBINE, SINGLE_BEST))
            raise CrmaError(
                f"--protocols must be {COMBINE} or {SINGLE_BEST}, not {protocol}.{hint}"
            )
    chosen = [m for name in methods for m in (method_options() if name == "all" else [name])]
    chosen = list(dict.fromkeys(Settings(method=method).method for method in chosen))
    if SINGLE_BEST not in protocols:
        return [Row(method, method, method) for method in chosen]

    eligible = [name for name, method in METHODS.items() if method.single_source]
    single = [method for method in chosen if method in eligible]
    if not single:
        raise CrmaError(
            f"{SINGLE_BEST} is for single-source methods. Add one of {', '.join(eligible)}."
        )
    best = [Row(m, f"{m}, single best (oracle)", m, single_best=True) for m in single]
    return best + [Row(m, m, m) for m in chosen if COMBINE in protocols or m not in single]


def study(name: str) -> list[Row]:
    if name == "ensemble":
        return [
            Row("crma-uniform", "uniform ensemble", options={"ensemble": "uniform"}),
            Row("crma", "adaptive ensemble (AST)"),
        ]
    if name == "lambda":
        folders = {x: f"crma-lambda{x}" for x in LAMBDAS} | {CrmaOptions().lambda_: "crma"}
        return [Row(folders[x], f"lambda {x}", options={"lambda_": x}) for x in LAMBDAS]
    rows = [Row("source-only", "source-only", "source-only")]
    for switches in sorted(product((True, False), repeat=3), key=sum):
        on = dict(zip(PARTS, switches, strict=True))
        folder = "crma" + "".join(f"-no-{part}" for part in PARTS if not on[part])
        title = " + ".join(PARTS[part] for part in PARTS if on[part]) or "no component"
        rows.append(Row(folder, title, options=on))
    return rows


def settings(rows: Sequence[Row], options: Mapping[str, Any], preset: str | None) -> list[Settings]:
    """Return each row's settings. An option that only some methods have goes to those alone."""
    if clash := {key for row in rows for key in row.options} & options.keys():
        raise CrmaError(f"This study varies {', '.join(sorted(clash))}. Leave that option out.")
    if options.keys() & {"seed", "method"}:
        raise CrmaError("A benchmark sets the seed and the method. Use --seeds and --methods.")
    if "target_labels" in options:
        raise CrmaError("A benchmark hides all of each target's labels. Leave out target_labels.")
    by_row = [set(names(method_options()[row.method])) for row in rows]
    preset_options, resolved = PRESETS.get(preset or "", {}), []
    for row, accepted in zip(rows, by_row, strict=True):
        of_other_rows = set[str]().union(*by_row) - accepted
        merged = {k: v for k, v in preset_options.items() if k in accepted or k in names(Settings)}
        merged |= {k: v for k, v in options.items() if k not in of_other_rows}
        resolved.append(Settings.of(merged | row.options | {"method": row.method}))
    return resolved
