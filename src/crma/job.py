"""One run from end to end: read, train, label the target, and write the folder."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch

from crma import defaults, files, model, runs
from crma.data import domains
from crma.data.batches import Batches
from crma.data.domains import Domain
from crma.data.folders import Listing
from crma.data.problem import Problem
from crma.data.survey import Survey
from crma.errors import CrmaError, count, some
from crma.model import Blueprint, Model
from crma.predictions import Predictions
from crma.progress import Reporter
from crma.settings import Settings
from crma.training import devices, loop
from crma.training.trainer import Trainer
from crma.version import __version__

Reader = Callable[[Listing, int, Reporter], Domain]


def run(
    found: Survey,
    settings: Settings,
    folder: runs.RunFolder | None,
    reporter: Reporter,
    read: Reader = domains.read,
) -> Model:
    """Train the model, or finish or load it if `folder` has this very run."""
    started = time.monotonic()
    device = devices.pick(settings.device)
    settings = defaults.complete(settings, found.sources.values())
    assert settings.image_size
    # A run may move to another device, so the device is no part of what identifies it.
    plan = {key: value for key, value in settings.flat().items() if key != "device"}
    if folder:
        folder.state(plan)

    listings = [*found.sources.values(), found.target]
    reporter.note(*found.notes, *(note for listing in listings for note in listing.notes))
    if read is domains.read:  # another reader may hold the images already
        domains.must_fit_in_memory(listings, settings.image_size)
    *sources, target = (read(listing, settings.image_size, reporter) for listing in listings)
    problem = Problem(dict(zip(found.sources, sources, strict=True)), target)
    plan["data"] = problem.digest()

    with folder.claim(plan) if folder else nullcontext() as state:
        if folder and state == "finished":
            return _finished(folder.path, settings.device, reporter)
        _announce(problem, settings, device, reporter)
        saved = folder.checkpoint if folder else None
        with devices.enough_memory():
            trained, earlier = _train(problem, settings, plan, device, reporter, saved)
        predictions = trained.classify(target.listing, reporter, target.chunks())
        summary = _summary(problem, settings, trained, predictions, device)
        summary["seconds"] = round(earlier + time.monotonic() - started, 1)
        trained.records[runs.PREDICTIONS] = predictions.csv()
        trained.records[runs.SUMMARY] = files.json_bytes(summary)
        if folder:
            folder.finish(trained.files())
    return trained


def _finished(path: Path, device: str, reporter: Reporter) -> Model:
    loaded = model.load(path, device)
    if missing := sorted({runs.PREDICTIONS, runs.SUMMARY} - loaded.records.keys()):
        raise CrmaError(
            f"{path} holds this run's model, but not its {some(missing)}. Get the labels with "
            "`crma predict`, or train again in another folder."
        )
    reporter.say(f"{path} already holds this run, so it is left as it is.")
    return loaded


def _train(
    problem: Problem,
    settings: Settings,
    plan: runs.Plan,
    device: torch.device,
    reporter: Reporter,
    saved: Path | None,
) -> tuple[Model, float]:
    assert settings.encoder and settings.image_size  # `defaults` has filled in all of these
    assert settings.steps and settings.batch_size and settings.learning_rate
    blueprint = Blueprint(
        settings.method,
        settings.encoder,
        settings.image_size,
        problem.classes,
        problem.counts.tolist(),
    )
    with devices.repeatable(device, settings.seed), torch.enable_grad():
        method = blueprint.build(settings.method_options, settings.pretrained).to(device)
        batches = Batches(
            problem.pools,
            problem.labels,
            problem.target_pool() if method.sees_target else None,
            size=settings.batch_size,
            seed=settings.seed,
            augmented=settings.augment,
            device=device,
        )
        trainer = Trainer(method, settings.steps, settings.learning_rate)
        earlier = loop.train(trainer, batches, reporter, saved)
    return Model(blueprint, method, plan), earlier


def _announce(
    problem: Problem, settings: Settings, device: torch.device, reporter: Reporter
) -> None:
    sizes = zip(problem.sources, problem.counts.sum(axis=1), strict=True)
    target = problem.target
    reporter.say(
        f"Sources  {some([f'{name} ({images:,})' for name, images in sizes], 12)}\n"
        f"Target   {target.listing.root} ({count(len(target.rows()), 'image')})\n"
        f"Classes  {some(problem.classes, 12)}\n"
        f"Method   {settings.method} on {settings.encoder} at {settings.image_size} pixels, "
        f"{count(settings.steps or 0, 'step')} on {device}"
    )
    reporter.note(*problem.notes())


def _summary(
    problem: Problem,
    settings: Settings,
    trained: Model,
    predictions: Predictions,
    device: torch.device,
) -> dict[str, Any]:
    names, authority = list(problem.sources), trained.method.authority()

    def described(domain: Domain) -> dict[str, Any]:
        listing = domain.listing
        return {
            "path": str(listing.root),
            "images": len(domain.rows()),
            "unreadable": {listing.ids[row]: why for row, why in domain.unreadable.items()},
            "notes": listing.notes,
        }

    return {
        "method": settings.method,
        "sources": dict.fromkeys(names, 1 / len(names)),  # prediction is the mean of all heads
        "authority": authority and dict(zip(names, authority, strict=True)),
        "estimated_accuracy": None,
        "seconds": None,
        "predicted": predictions.counts(),
        "data": {
            "sources": {name: described(domain) for name, domain in problem.sources.items()},
            "target": described(problem.target),
        },
        "settings": settings.flat() | {"device": str(device)},
        "environment": {
            "crma": __version__,
            "torch": str(torch.__version__),
            "threads": torch.get_num_threads(),
        },
    }
