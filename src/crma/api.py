"""The library's entry points. They import PyTorch only once the arguments have passed."""

import time
import webbrowser
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

from crma import files
from crma.config.settings import Settings
from crma.errors import CrmaError, list_of
from crma.io import run_folder
from crma.io.discovery import find_domains
from crma.progress import Reporter

if TYPE_CHECKING:
    from torch import nn

    from crma.model.model import Model, StrPath
    from crma.model.scoring import AnyScores
    from crma.pipeline.dry_run import Preview


@overload
def adapt(sources: Any, target: Any, *, dry_run: Literal[True], **options: Any) -> Preview: ...
@overload
def adapt(sources: Any, target: Any, *, dry_run: Literal[False] = ..., **options: Any) -> Model: ...
def adapt(
    sources: Any,
    target: Any,
    *,
    out: StrPath | None = None,
    overwrite: bool = False,
    quiet: bool = False,
    extractor: nn.Module | None = None,
    dry_run: bool = False,
    report: bool = True,
    samples: bool | None = None,
    **options: Any,
) -> Model | Preview:
    """Train a model for the unlabelled `target` from the labelled `sources`.

    `sources` is one source, a list of them, or a mapping from their names. Each is a folder of
    class folders, a table's file or a DataFrame with the column `label=`, a pair `(X, y)`, or a
    Dataset of such pairs. `target` is one more, with or without labels, which are never used. With
    `domain=`, a table is split by that column, and `target` may be one of its values.

    With `out`, the run is written to that folder, and the same call resumes it after a stop.
    `extractor` is a module of your own, from samples to features; a copy of it is trained.
    `dry_run` returns what was understood and the expected time, instead of a model.
    `samples=True` shows a few of the target's samples in the report, and `report=False` makes none.
    `options` are those of `crma adapt`, such as `method="source-only"`, `steps=2000` or `seed=1`.
    Raises `CrmaError` for anything that the caller can fix.
    """
    started, settings = time.monotonic(), Settings.of(options)
    folder = None if out is None else run_folder.RunFolder(files.as_path(out), overwrite)
    domains = find_domains(sources, target, settings, folder.path if folder else None)
    if settings.target_labels:
        domains = domains.with_labels(
            files.as_path(settings.target_labels), settings.read_options()
        )
    if dry_run:
        from crma.pipeline.dry_run import preview

        return preview(domains, settings, Reporter(quiet), extractor)

    from crma import pipeline, ranks
    from crma.training import devices

    with ranks.process_group(devices.select(settings.device)):
        reporter = Reporter(quiet, mute=ranks.rank() > 0)
        return pipeline.run(
            domains,
            settings,
            reporter=reporter,
            folder=folder,
            extractor=extractor,
            started=started,
            report=report,
            samples=samples,
        )


def load(
    run: StrPath,
    *,
    device: str = "auto",
    extractor: nn.Module | None = None,
    encoder: StrPath | None = None,
) -> Model:
    """Return the model in a run folder. It needs none of the training data.

    A run with an `extractor` of your own needs one built in the same way. `encoder` is the new
    place of an encoder that was given as a local folder.
    """
    from crma.model import loading

    moved = None if encoder is None else files.as_path(encoder)
    return loading.load(files.as_path(run), device, extractor, moved)


def label(
    run: StrPath,
    *,
    add: Sequence[StrPath] = (),
    port: int = 0,
    browser: bool = True,
    sources: Any = None,
    data: Any = None,
    **loading: Any,
) -> None:
    """Serve a page on which to label the run's target and retrain it, until you interrupt this.

    The labels in the files `add` join those in the run's `labels.csv`. Give the `sources` and the
    target's `data` if they were in memory, or have moved. `loading` is for `load`.
    """
    folder, reporter = files.as_path(run), Reporter()
    model = load(folder, **loading)

    from crma.labelling.retraining import Origins
    from crma.labelling.server import serving
    from crma.labelling.session import Session

    kept = {name: loading[name] for name in ("extractor", "device") if name in loading}
    session = Session(model, folder, Origins(sources=sources, target=data, **kept))
    for file in [add] if isinstance(add, str | Path) else add:
        reporter.info(session.add(files.as_path(file)))
    if missing := session.retraining.missing_sources():
        reporter.note(f"Retraining needs {list_of(missing)}. If it has moved, give --source.")
    with serving(session, port) as link, suppress(KeyboardInterrupt):
        reporter.info(f"The page is at {link}\nEach label is saved in {session.store.path}.")
        reporter.info("Press Ctrl-C when you are done.")
        if browser:
            webbrowser.open(link)
        while True:
            time.sleep(1)


def report(
    run: StrPath,
    *,
    costly: bool = True,
    samples: bool | None = None,
    scores: AnyScores | None = None,
    sources: Any = None,
    target: Any = None,
    quiet: bool = False,
    **loading: Any,
) -> Path:
    """Write a run's `report.html` again, and return its path.

    The `costly` views read the run's data again: give its `sources` and `target` if they were in
    memory, or have moved. `samples=True` puts some of the target's samples in the page, and they
    stay until `samples=False`. `scores`, from `Model.evaluate`, are added. `loading` is for `load`.
    """
    from crma.reporting import page

    folder, reporter = files.as_path(run), Reporter(quiet)
    run_folder.read_model_json(folder)
    files.must_be_writable(folder)
    content = page.read_findings(folder)
    content = page.with_scores(content, scores) if scores else content
    if samples is False:  # Remove them first, in case a later step fails.
        page.rewrite(folder, content := page.without_samples(content))
    if costly and (folder / run_folder.SUMMARY).is_file():
        from crma.pipeline import revisit

        model = load(folder, **loading)
        try:
            data = revisit.prepare_again(model, sources, target, reporter)
        except CrmaError as error:
            raise CrmaError(
                f"The costly views need the run's data. {error} If it has moved, give it with "
                "--source and --target. To write the page without those views, add --quick."
            ) from error
        content = content | {"private": False} if samples else content
        content = revisit.gather(model, data, content, reporter, loading.get("extractor"))
    elif samples and "samples" not in content:
        raise CrmaError("To show samples again, the data must be read. Leave out --quick.")
    return page.rewrite(folder, content)
