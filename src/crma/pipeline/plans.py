"""A run's plan, which tells it from other runs: its settings, and hashes of its code and data."""

import hashlib
import sys
from pathlib import Path
from uuid import uuid4

import safetensors.torch
import torch

from crma import ranks
from crma.config.registry import CANDIDATES, METHODS, METRICS
from crma.data.adaptation import AdaptationData
from crma.io.run_folder import Plan
from crma.pipeline.config import ResolvedConfig
from crma.training import checkpoint

RANKS_DIFFER = (
    "The ranks have other data or options than one another. Give all the same command and files."
)


def of_settings(resolved: ResolvedConfig) -> Plan:
    """Return all of the plan that is known before the data is read."""
    # A run may move to another device, so how it uses one is no part of its plan.
    plan = {k: v for k, v in resolved.settings.flat().items() if k not in ("device", "graphs")}
    sizes = [*map(len, resolved.sources.values()), len(resolved.domains.target)]
    ranks.must_be_alike([sizes, plan], RANKS_DIFFER)
    if plugins := _plugins(resolved):
        plan["code"] = "".join(map(_code_hash, plugins))
    if isinstance(resolved.extractor, torch.nn.Module):
        plan["extractor"] = _module_hash(resolved.extractor)
    return plan


def with_data(plan: Plan, data: AdaptationData) -> Plan:
    digest = data.digest()
    ranks.must_be_alike(digest, RANKS_DIFFER)
    return plan | {"data": digest}


def _plugins(resolved: ResolvedConfig) -> list[type]:
    settings = resolved.settings
    named = (METHODS.plugins().get(settings.method), METRICS.plugins().get(settings.metric or ""))
    candidates = CANDIDATES.plugins().values() if resolved.fits_an_ensemble else ()
    return [*filter(None, named), *candidates]


def _code_hash(plugin: type) -> str:
    """Hash a user's file, so that a run of an earlier draft does not pass for this one."""
    file = getattr(sys.modules.get(plugin.__module__), "__file__", None)
    # In a notebook there is no file, and nothing shows that the class is unchanged.
    return hashlib.sha256(Path(file).read_bytes()).hexdigest() if file else uuid4().hex


def _module_hash(module: torch.nn.Module) -> str:
    ready = {k: v for k, v in module.state_dict().items() if not torch.nn.parameter.is_lazy(v)}
    weights = safetensors.torch.save(checkpoint.portable(ready))
    return hashlib.sha256(repr(module).encode() + weights).hexdigest()
