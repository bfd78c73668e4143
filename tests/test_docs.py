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
from manual import ROOT, blocks
from pictures import rows
from sheets import clinic
from shifts import cloud
from tiny_encoders import reviews, save_sentences

import crma
from crma import cli
from crma.encoders import defaults
from crma.pipeline import config

PAGES = ["README.md", *(f"docs/{path.name}" for path in sorted((ROOT / "docs").glob("*.md")))]
# These need the public data sets, so their commands are only parsed.
PARSED = [
    f"docs/{name}.md"
    for name in ("benchmarks", "speed", "research", "baselines", "method", "extending")
]
# Other tests run the examples of extending.md.
# These go on from the README's first run.
AFTER_A_RUN = ("docs/report.md", "docs/shipping.md", "docs/trust.md")


def commands(code):
    lines = (shlex.split(line, comments=True) for line in code.replace("\\\n", " ").splitlines())
    ours = (words for words in lines if words[:1] in (["crma"], ["torchrun"]))  # as one process
    return [words[words.index("crma") + 1 :] for words in ours]


@pytest.fixture
def examples(labs, monkeypatch):
    """The files that the manual names, and the variables."""
    schedule = config.with_schedule
    monkeypatch.setattr(
        config, "with_schedule", lambda s, *rest: schedule(replace(s, steps=5), *rest)
    )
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


@pytest.mark.parametrize("page", [p for p in PARSED if blocks(p)])
def test_the_commands_on_public_data_parse(page):
    found = [words for kind, code in blocks(page) if kind == "sh" for words in commands(code)]
    for words in found:
        at = next(at for at, word in enumerate(words) if word in cli.main.commands)
        cli.main.commands[words[at]].make_context(words[at], words[at + 1 :])
    assert found or "python benchmarks/" in (ROOT / page).read_text()


def test_the_manual_has_every_command_and_option():
    manual = "".join((ROOT / page).read_text() for page in PAGES)
    for name, command in cli.main.commands.items():
        assert f"`crma {name}" in (ROOT / "docs/reference.md").read_text()
        for option in (each for each in command.params if isinstance(each, click.Option)):
            assert any(flag in manual for flag in option.opts + option.secondary_opts), option.opts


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
