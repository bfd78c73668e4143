"""The labelling page: its server, and then the page itself in headless Chromium.

Set CRMA_SCREENSHOTS to a folder to look at it.
"""

import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, chdir
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest
from pictures import QUICK, rows
from playwright.sync_api import expect, sync_playwright
from sheets import clinics
from test_page import FAULTS, MARKUP
from waves import PLAIN, write_sounds

import crma
from crma.io.sorting import Sorter
from crma.labelling.retraining import Origins
from crma.labelling.server import serving
from crma.labelling.session import Session
from crma.selection import vectors

in_a_browser = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
TABLE = clinics().reset_index(drop=True).assign(Form=MARKUP)
TRUTH = TABLE["Result"][160:].tolist()


def table_run(label="Result", only="linear", **options):
    TABLE.to_csv("all.csv", index=False)
    crma.adapt(
        "all.csv", "c", domain="Site", label=label, only=only, out="run", quiet=True, **options
    )


@pytest.fixture
def serve(here):
    with ExitStack() as stack:
        yield lambda: stack.enter_context(
            serving(Session(crma.load("run"), Path("run"), Origins()))
        )


def request(link, path, body=None, **headers):
    address = urlsplit(link)
    connection = HTTPConnection(address.netloc)
    method, content = ("GET", None) if body is None else ("POST", json.dumps(body))
    connection.request(method, path if path[0] == "/" else address.path + path, content, headers)
    response = connection.getresponse()
    return response.status, response.read()


def ask(link, action, status=200, **body):
    given, content = request(link, f"api/{action}", body)
    assert given == status, content
    return json.loads(content) if status == 200 else content.decode()


def retrained(link):
    ask(link, "retrain")
    while (state := ask(link, "state"))["retraining"]["running"]:
        time.sleep(0.05)
    return state


def stored():
    return {row["id"]: row["label"] for row in rows("run/labels.csv")}


def test_only_the_link_reaches_the_server_and_only_for_the_runs_samples(serve):
    table_run()
    link = serve()
    assert urlsplit(link).hostname == "127.0.0.1" and request(link, "page.js")[0] == 200
    for path, headers in (
        ("/api/state", {}),
        ("/wrong/api/state", {}),
        ("api/state", {"Host": "example.test"}),
        ("api/state", {"Origin": "http://example.test"}),
    ):
        assert request(link, path, {}, **headers)[0] == 403
    for path in ("../server.py", "%2e%2e/server.py", "image/0/0", "image/999/0"):
        assert request(link, path)[0] == 404
    for bad in ([-1], [80], [0.5], 3):
        ask(link, "answer", 400, rows=bad, label="ill", purpose="measure")
    for label in ("=1+1", "?", "x" * 300):
        ask(link, "answer", 400, rows=[0], label=label, purpose="measure", is_new=True)
    assert "no class" in ask(link, "answer", 400, rows=[0], label="il", purpose="measure")
    cards = ask(link, "next", tab="a", held=[], size=8)
    assert [card["purpose"] for card in cards] == ["measure", "improve"] * 4
    assert all(("prediction" in card) == (card["purpose"] == "improve") for card in cards)
    assert "Result" not in json.dumps(cards) and not Path("run/labels.csv").exists()


def test_two_tabs_and_two_servers_lose_nothing(serve):
    table_run()
    first, second = serve(), serve()
    hands = [{c["row"] for c in ask(first, "next", tab=tab, held=[], size=16)} for tab in "ab"]
    assert len(hands[0] | hands[1]) == 32

    def answer(row):
        return ask((first, second)[row % 2], "answer", rows=[row], label="ill", purpose="measure")

    with ThreadPoolExecutor(4) as pool:
        undoing, *_ = pool.map(answer, range(30))
    assert [*stored().values()] == ["ill"] * 30
    assert "Another tab" in ask(second, "answer", 409, rows=[0], label="well", purpose="measure")
    assert ask(second, "answer", rows=[0, 1, 50], label="well", purpose="correct")["kept"] == 2
    ask(second, "answer", rows=[0], label="well", purpose="correct", replaces=True)
    ask(first, "undo", undoing=undoing["undoing"])
    assert [stored()[id_] for id_ in ("161", "162", "211")] == ["well", "ill", "well"]
    assert ask(serve(), "state")["random"] == 30
    Path("run/labels.csv").write_text(Path("run/labels.csv").read_text() + "7,ill,\n")
    assert "does not fit this run" in ask(first, "state", 400)


def test_the_store_is_shared_with_reviews_and_retraining_keeps_a_whole_model(serve, run_cli):
    table_run()
    run_cli("review run -n 20")
    drawn = pd.read_csv("review.csv")
    drawn.assign(label=TABLE["Result"][drawn["id"] - 1].tolist()).to_csv("review.csv", index=False)
    Session(crma.load("run"), Path("run"), Origins()).add(Path("review.csv"))
    assert not {*crma.load("run").review(80).ids} & stored().keys()
    assert crma.load("run").evaluate("run/labels.csv").samples == 20

    link, earlier = serve(), Path("run/model.json").read_bytes()
    Path("all.csv").rename("moved.csv")
    assert "--source" in retrained(link)["retraining"]["error"]
    assert Path("run/model.json").read_bytes() == earlier
    Path("moved.csv").rename("all.csv")
    row = next(row for row in range(80) if str(row + 161) not in stored())
    ask(link, "answer", rows=[row], label="other", purpose="improve", is_new=True)
    state = retrained(link)
    assert not state["is_stale"] and [p["labels"] for p in state["history"]["points"]] == [0, 21]
    assert crma.load("run").classes == ["ill", "other", "well"]
    assert state["classes"] == ["ill", "well", "other"]
    kept = rows("run/labels.csv")
    Path("run/labels.csv").unlink()
    assert not ask(serve(), "state")["labelled"]  # Withdrawn labels stay away.
    Path("run/labels-history.json").unlink()  # as if `crma adapt --target-labels` had made the run
    run = Path("run").absolute()
    with chdir("run"):
        assert not Session(crma.load(run), run, Origins()).retraining.missing_sources()
    assert sorted(map(str, rows("run/labels.csv"))) == sorted(map(str, kept))


def test_the_ensemble_is_fitted_while_labelling_and_gives_what_a_fresh_run_does(serve, monkeypatch):
    table_run()
    link, fitted, fit = serve(), [], vectors.fit
    monkeypatch.setattr(vectors, "fit", lambda *given: fitted.append(given) or fit(*given))
    for row in range(12):
        ask(link, "answer", rows=[row], label=TRUTH[row], purpose="measure")
        if row in (8, 11):
            assert not retrained(link)["is_stale"]
    assert len(fitted) == 1 and not fitted[0][1].target_labels
    Path("run").rename("retrained")
    table_run(target_labels="retrained/labels.csv")
    assert rows("run/predictions.csv") == rows("retrained/predictions.csv")


def test_a_file_is_added_without_its_placeholders_and_can_be_withdrawn(serve):
    table_run()
    session, file = Session(crma.load("run"), Path("run"), Origins()), Path("mine.csv")
    file.write_text("id,label\n161,0\n162,1\n")
    with pytest.raises(crma.CrmaError, match="No source has the labels 0, 1"):
        session.add(file)
    file.write_text("id,label\n161,Ill\n162,#N/A\n163,Kiwi\n164,KIWI\n165,skip\n")
    assert "new classes Kiwi." in session.add(file)
    assert stored() == {"161": "ill", "163": "Kiwi", "164": "Kiwi"}
    link = serve()
    assert not retrained(link)["is_stale"]
    ask(link, "undo", undoing=[[0, "ill", None], [2, "Kiwi", None], [3, "Kiwi", None]])
    assert ask(link, "state")["is_stale"]
    assert not retrained(link)["is_stale"] and crma.load("run").classes == ["ill", "well"]


def test_classes_get_folders_of_their_own_inside_the_one_given(here):
    names = ["../up", "a/b", "a_b", "Cat", "cat", "nul", ".", "é" * 300, ""]
    Path("a.png").write_text("a")
    Sorter(Path("sorted"), names[:-1]).copy(["a.png"] * len(names), names)
    folders = {file.parent.name.casefold() for file in Path().glob("sorted/*/a.png")}
    assert len(folders) == len(names) and len([*Path().rglob("*.png")]) == len(names) + 1


@pytest.fixture
def opened(serve, request):
    """Opens the page. Its `look` checks the layout on a laptop and on a phone."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        events = []
        for event in ("console", "dialog", "pageerror"):
            page.on(event, lambda each: events.append(str(each)))

        def look(name):
            for width in (360, 1100):
                page.set_viewport_size({"width": width, "height": 740})
                page.wait_for_function(
                    "() => [...document.images].every(each => each.naturalWidth)"
                )
                assert page.evaluate(FAULTS) == [] and not page.locator("#injected").count()
                if folder := os.environ.get("CRMA_SCREENSHOTS"):
                    page.screenshot(path=Path(folder, f"{request.node.name}-{name}-{width}.png"))

        def open_():
            page.goto(serve())
            page.locator("#queue .card").wait_for()
            page.look = look
            return page

        yield open_
        assert not events


def shown_row(page):
    return int(page.locator("#queue .card").first.get_attribute("data-row"))


def saved(page, count):
    expect(page.locator("#status")).to_contain_text(f"{count} label")


@in_a_browser
def test_a_table_is_labelled_by_keyboard_and_retrained(opened):
    table_run()
    page = opened()
    page.look("label")
    assert MARKUP in page.inner_text("#queue") and "Predicted" not in page.inner_text("#queue")
    given = {}
    for count in range(1, 21):
        given[str(shown_row(page) + 161)] = label = TRUTH[shown_row(page)]
        page.keyboard.press("1" if label == "ill" else "2")
        saved(page, count)
    assert stored() == given
    page.keyboard.press("u")
    saved(page, 19)
    assert str(shown_row(page) + 161) == given.popitem()[0] and stored() == given
    page.keyboard.press("s")
    expect(page.locator("#message")).to_have_text("Skipped.")
    page.keyboard.type("/no idea")
    for _ in range(2):
        page.keyboard.press("Enter")
    saved(page, 20)
    assert [*stored().values()][-2:] == ["", "no idea"]
    page.keyboard.press("g")
    expect(page.locator("#queue .card")).to_have_count(12)
    page.look("grid")
    page.click("#retrain")
    expect(page.locator("#chart circle")).to_have_count(2, timeout=60_000)
    page.look("progress")
    assert "no idea" in crma.load("run").classes


@in_a_browser
def test_images_are_corrected_in_bulk(labs, opened):
    crma.adapt(["lab_a", "lab_b"], "lab_c", out="run", report=False, **QUICK)
    page = opened()
    page.look("label")
    page.click("[data-view=browse]")
    expect(page.locator("#found .card")).to_have_count(36)
    page.click("#select-all")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Space")
    page.look("browse")
    page.keyboard.press("3")
    saved(page, 35)
    assert [*stored().values()] == ["pole"] * 35
    page.click("#undo")
    saved(page, 0)


@in_a_browser
def test_a_sound_is_plotted_and_played(here, opened):
    write_sounds("a", 0)
    write_sounds("b", 1)
    crma.adapt("a", "b", out="run", **PLAIN)
    page = opened()
    page.look("sound")
    page.keyboard.press("p")
    page.wait_for_function("() => document.querySelector('#queue audio').duration > 0.2")


@in_a_browser
def test_a_number_is_typed(opened):
    table_run("Score", "ridge", ignore=["Result"])
    page = opened()
    for count, number in enumerate(("-1.234", "3,5"), 1):
        expect(page.locator("#search")).to_be_focused()
        page.keyboard.type(f"{number}\n")
        saved(page, count)
    assert [*stored().values()] == ["-1.234", "3.5"]
    page.look("label")
    page.click("#retrain")
    expect(page.locator("#chart circle")).to_have_count(2, timeout=60_000)
    assert "-1.234" in {row["value"] for row in rows("run/predictions.csv")}


@in_a_browser
def test_a_new_group_is_named_at_once_among_many_classes(opened):
    rng, y = np.random.default_rng(0), np.arange(600) % 30
    centres = rng.normal(size=(31, 60))
    for name in ("a", "b", "c"):
        y = np.append(y, [30] * 30) if name == "c" else y
        np.savez(name, X=rng.normal(3 * centres[y]), y=y)
    crma.adapt(
        ["a.npz", "b.npz"],
        "c.npz",
        task="classification",
        only="linear",
        out="run",
        report=False,
        quiet=True,
    )
    page = opened()
    page.keyboard.type("/27\n")
    saved(page, 1)
    page.keyboard.press("1")
    saved(page, 2)
    assert [*stored().values()] == ["27", "1"]
    page.click("#groups button")
    expect(page.locator("#search")).to_be_focused()
    page.keyboard.type("person")
    page.look("group")
    page.click("#new-class")
    expect(page.locator("#message")).to_contain_text("samples as person")
    named = [int(id_) for id_, label in stored().items() if label == "person"]
    assert len(named) > 15 and np.mean(np.array(named) > 600) > 0.9
