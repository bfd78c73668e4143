"""The manual's examples run as written, on made-up data and with a few steps."""

import glob
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import click
import numpy as np
import pandas as pd
import pytest
import torch
from icu import hospitals
from manual import ROOT, blocks
from pictures import rows
from sheets import clinic
from shifts import cloud
from tiny_encoders import reviews, save_sentences

import crma
from crma import cli
from crma.encoders import defaults
from crma.pipeline import config

pytestmark = pytest.mark.usefixtures("few_candidates")

PAGES = ["README.md", *(f"docs/{path.name}" for path in sorted((ROOT / "docs").glob("*.md")))]
# These need the public data sets, so their commands are only parsed. Other tests run the
# examples of extending.md and signals.md.
PARSED = [
    f"docs/{name}.md"
    for name in ("benchmarks", "speed", "research", "baselines", "method", "extending", "signals")
]
# These go on from the README's first run.
AFTER_A_RUN = ("docs/report.md", "docs/shipping.md", "docs/trust.md", "docs/labelling.md")
# The folders that these name are the package's.
ABOUT_THE_CODE = ("docs/architecture.md", "docs/development.md")


def shell_lines(code):
    """Return each line's words, without the variables that are set before its command."""
    lines = code.replace("\\\n", " ").splitlines()
    return [shlex.split(re.sub(r"^([A-Z_]+=\S* )+", "", line), comments=True) for line in lines]


def commands(code):
    """Return the arguments of each call of crma. One under torchrun runs as a single process."""
    ours = (words for words in shell_lines(code) if words[:1] in (["crma"], ["torchrun"]))
    return [words[words.index("crma") + 1 :] for words in ours]


def scripts(code):
    return [words[1] for words in shell_lines(code) if words[:1] == ["python"]]


def interrupt(_link):
    raise KeyboardInterrupt


@pytest.fixture
def examples(labs, monkeypatch):
    """The files that the manual names, and the variables."""
    schedule = config.with_schedule
    monkeypatch.setattr(
        config, "with_schedule", lambda s, *rest: schedule(replace(s, steps=5), *rest)
    )
    monkeypatch.setattr("webbrowser.open", interrupt)  # as if the page were closed with Ctrl-C
    save_sentences(labs / "encoder")
    monkeypatch.setattr(defaults, "TEXT_ENCODER", str(labs / "encoder"))
    shutil.copytree("lab_c/bar", "more_images")
    Path("more_images/bar00.png").rename("more_images/0001.png")
    frames = [clinic(at).rename(columns={"Result": "disease"}) for at in range(4)]
    whole = pd.concat(
        f.assign(hospital=n) for f, n in zip(frames, ["north", "c", "cleveland", "d"], strict=True)
    )
    for name in ("patients", "all"):
        whole.to_csv(f"{name}.csv", index=False)
    hospitals(60).to_csv("stays.csv", index=False)
    known = {"frame": whole, "domain": np.repeat([0, 1, -1], 180)}
    for at, (letter, product) in enumerate(zip("abc", ("books", "films", "kitchen"), strict=True)):
        frames[at].to_csv(f"{letter}.csv", index=False)
        reviews(at).to_csv(f"{product}.csv", index=False)
        (x, y), dataset = cloud(at), torch.utils.data.TensorDataset
        own = {"frame": frames[at], "X": x, "y": y, "texts": [*reviews(at, 180)["review"]]}
        own["dataset"] = dataset(torch.tensor(x), torch.tensor(y))
        own["signals"] = dataset(torch.tensor(x).repeat(1, 2).view(-1, 2, 8), torch.tensor(y))
        known |= {f"{name}_{letter}": value for name, value in own.items()}
    return known | {n: np.concatenate([known[f"{n}_{letter}"] for letter in "abc"]) for n in "Xy"}


@pytest.mark.parametrize("page", [p for p in PAGES if p not in PARSED and blocks(p)])
def test_the_examples_run(page, examples, run_cli):
    if page in AFTER_A_RUN:
        crma.adapt(["lab_a", "lab_b"], "lab_c", out="run", quiet=True)
    ran = 0
    for language, code in blocks(page):
        if language == "python":
            exec(compile(code, page, "exec"), examples)
        for words in commands(code) if language == "sh" else ():
            run_cli("", *(each for word in words for each in sorted(glob.glob(word)) or [word]))
            if words[0] == "review":  # a person fills it in
                drawn = pd.DataFrame(rows("review.csv"))[:20]
                drawn.assign(label=drawn["id"].str.split("/").str[0]).to_csv(
                    "review.csv", index=False
                )
        ran += language == "python" or len(commands(code))
    assert ran
    if page == "docs/tutorial.md":  # It has run the demo, which reports what its runs score.
        said = run_cli("demo").stdout
        for run in ("source-only-seed0", "auto-seed0"):
            scores = crma.load(f"crma-demo/{run}").evaluate("crma-demo/data/answers")
            assert scores.samples == 1797 and f"{scores.accuracy:.1%}" in said


@pytest.mark.parametrize("page", [p for p in PARSED if blocks(p)])
def test_the_commands_on_public_data_parse(page):
    for code in (code for language, code in blocks(page) if language == "sh"):
        assert commands(code) or scripts(code), f"Nothing was checked in:\n{code}"
        for words in commands(code):
            at = next(at for at, word in enumerate(words) if word in cli.main.commands)
            cli.main.commands[words[at]].make_context(words[at], words[at + 1 :])
        for script in scripts(code):
            assert (ROOT / script).is_file(), script


def test_the_manual_has_every_command_and_option():
    reference = (ROOT / "docs/reference.md").read_text()
    assert set(cli.main.commands) <= set(re.findall(r"`crma ([\w-]+)", reference))
    words = {word for page in PAGES for word in re.findall(r"[\w-]+", (ROOT / page).read_text())}
    for command in (cli.main, *cli.main.commands.values()):
        for option in (each for each in command.params if isinstance(each, click.Option)):
            assert words & {*option.opts, *option.secondary_opts}, option.opts


@pytest.mark.parametrize("page", PAGES)
def test_every_source_path_exists(page):
    """A path starts from the repository or the package, unless it is an example's own file."""
    text = (ROOT / page).read_text()
    paths = re.findall(r"(?<![\w./-])(?:src|tests|benchmarks|\.ci)/[\w./-]*\w", text)
    paths += re.findall(r"(?<![\w./-])[a-z_][\w/]*\.py\b", text)
    if page in ABOUT_THE_CODE:
        paths += re.findall(r"`([\w/]+/)`", text)
    for path in set(paths) - set(re.findall(r"^# (\w+\.py)$", text, re.M)):
        assert (ROOT / path).exists() or (ROOT / "src/crma" / path).exists(), path


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    for link in re.findall(r'(?:\]\(|src=")(?!https:)([^)"]+)', (ROOT / page).read_text()):
        file, _, anchor = link.partition("#")
        path = (ROOT / page).parent / file if file else ROOT / page
        assert path.exists(), link
        titles = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles
        ], link
