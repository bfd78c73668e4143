"""The standard benchmarks, on small files in their published formats, and their downloads."""

import hashlib
import http.server
import shutil
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from pictures import CLASSES, QUICK_FLAGS, contents, picture, write_domain
from scipy.io import savemat

from crma import CrmaError
from crma.benchmark import digit_five, download, plan, suites
from crma.benchmark.download import Remote
from crma.io.decode import Framing, decode
from crma.progress import Reporter

DIGITS = np.arange(20) % 10
RNG = np.random.default_rng(0)


def read(name, fetch=False):
    return suites.read(name, Path("data"), Reporter(True), fetch=fetch)


def sizes(split):
    return [len(part) for part in (split.source, split.target, split.test)]


def digits(side, channels):
    """The top half's grey tells the digit, so a turned image would tell another."""
    images = np.zeros((20, side, side, channels), np.uint8)
    images[:, : side // 2] = (20 * DIGITS + 50)[:, None, None, None]
    return images


def write_digit_five(folder, svhn="svhn_{}_32x32.mat", syn_as_svhn=False):
    folder.mkdir(parents=True)
    one_hot, tens = np.eye(10)[DIGITS], np.where(DIGITS, DIGITS, 10)[:, None]
    labels = {"label_train": one_hot, "label_test": one_hot}
    savemat(
        folder / "mnist_data.mat",
        {"train_32": digits(32, 1)[..., 0], "test_32": digits(32, 1)[..., 0]} | labels,
    )
    savemat(
        folder / "mnistm_with_label.mat", {"train": digits(28, 3), "test": digits(28, 3)} | labels
    )
    cells = np.empty((2, 2), object)
    for i, split in enumerate(("train", "test")):
        for name in (svhn, *["synth_{}_32x32.mat"] * syn_as_svhn):
            savemat(
                folder / name.format(split), {"X": digits(32, 3).transpose(1, 2, 3, 0), "y": tens}
            )
        cells[i, 0], cells[i, 1] = digits(28, 1).transpose(0, 3, 1, 2) / 255, tens
    savemat(folder / "usps_28x28.mat", {"dataset": cells})
    if not syn_as_svhn:
        parts = {"data": digits(32, 3), "label": tens}
        savemat(
            folder / "syn_number.mat",
            {f"{s}_{k}": v for s in ("train", "test") for k, v in parts.items()},
        )


@pytest.mark.parametrize("variant", [{}, {"svhn": "{}_32x32.mat", "syn_as_svhn": True}])
def test_digit_fives_files_give_upright_images_with_their_labels(here, variant, monkeypatch):
    write_digit_five(Path("data/Digit-Five"), **variant)
    monkeypatch.setattr(digit_five, "MAX_IMAGES", {"train": 15, "test": 12})
    splits = read("digits5")
    assert [*splits] == ["mnist", "mnist_m", "svhn", "syn", "usps"]
    for name, split in splits.items():
        assert sizes(split) == [15, 15, 20 if name == "mnist" else 12]
        for part in (split.source, split.test):
            images = np.array([decode(image, Framing(32)) for image in part.columns["image"]])
            assert [str((grey - 50) // 20) for grey in images[:, 2, 29, 0]] == part.labels
            assert not images[:, 29].any()
    assert (
        splits["mnist"].source.ids
        == read("digits5")["mnist"].source.ids
        != splits["svhn"].source.ids
    )


def test_digits5_as_dassl_writes_it(here):
    for name in suites.SUITES["digits5"].sizes:
        for split, count in (("train", 4), ("test", 2)):
            Path(f"data/digit5/{name}/{split}_images").mkdir(parents=True)
            for i in range(count):
                picture("dot", 0, RNG).save(f"data/digit5/{name}/{split}_images/{i:06}_{7 - i}.jpg")
    usps = read("digits5")["usps"]
    assert (usps.source.labels, usps.test.labels) == ([*"7654"], [*"76"])


def test_a_wrong_mat_file_is_named(here):
    write_digit_five(Path("data"))
    Path("data/usps_28x28.mat").write_text("<html>Quota exceeded</html>")
    with pytest.raises(CrmaError, match=r"usps_28x28\.mat is not Digit-Five's"):
        read("digits5")


def write_lists(suite, images, lists, ending, first):
    Path(lists).mkdir(parents=True, exist_ok=True)
    for name in suites.SUITES[suite].sizes:
        write_domain(Path(images, name), 0, RNG, each=3)
        for split, numbers in (("train", (0, 1)), ("test", (0, 1, 2) if suite == "pacs" else (2,))):
            lines = [
                f"{name}/{c}/{c}{n:02}.png {first + k}"
                for k, c in enumerate(CLASSES)
                for n in numbers
            ]
            Path(lists, f"{name}_{split}{ending}").write_bytes("\r\n".join([*lines, ""]).encode())


def test_pacs_by_its_lists_or_its_folders(here):
    write_lists("pacs", "data/pacs/images", "data/pacs/splits", "_kfold.txt", first=1)
    sketch = read("pacs")["sketch"]
    assert sizes(sketch) == [6, 9, 9] and sketch.source.labels == sorted(CLASSES * 2)
    assert all(Path(path).is_file() for path in sketch.test.columns["image"])
    shutil.rmtree("data/pacs/splits")
    assert sizes(read("pacs")["sketch"]) == [9, 9, 9]


@pytest.mark.parametrize("lists", ["data", "data/splits", "data/image_list"])
def test_domainnet_adapts_on_its_train_list_and_scores_its_test_list(here, lists):
    write_lists("domainnet", "data", lists, ".txt", first=0)
    real = read("domainnet")["real"]
    assert sizes(real) == [6, 6, 3] and not {*real.target.ids} & {*real.test.ids}
    Path(lists, "real_test.txt").write_text("<html>")
    with pytest.raises(CrmaError, match=r"real_test\.txt, line 1"):
        read("domainnet")
    Path(lists, "real_test.txt").unlink()
    with pytest.raises(CrmaError, match=r"does not have real of domainnet\. Add --download"):
        read("domainnet")


@pytest.mark.parametrize(
    ("suite", "places"),
    [
        ("office31", ["amazon/images", "dslr/images", "webcam/images"]),
        ("office31", ["office31/amazon", "office31/dslr", "office31/webcam"]),
        (
            "officehome",
            [
                f"OfficeHomeDataset_10072016/{n}"
                for n in ("Art", "Clipart", "Product", "Real World")
            ],
        ),
        ("officehome", ["art", "clipart", "product", "real"]),
    ],
)
def test_the_office_sets(here, suite, places):
    for place in places:
        write_domain(Path("data", place), 0, RNG, each=1)
    splits = read(suite)
    assert splits.keys() == suites.SUITES[suite].sizes.keys()
    assert all(split.test.labels == [*CLASSES] for split in splits.values())


def test_a_suite_with_no_stable_address_says_what_to_get(here):
    with pytest.raises(CrmaError, match=r"Get Digit-Five\.zip, from https.*unpack that in data"):
        read("digits5", fetch=True)


def test_the_papers_figure_stands_only_beside_its_own_set_up(here, run_cli, monkeypatch):
    write_digit_five(Path("data"))
    monkeypatch.setitem(plan.PRESETS, "digits5", {"steps": 2, "image_size": 16})
    line = "benchmark data --suite digits5 --seeds 1 --targets svhn --methods crma --overwrite"
    result = run_cli(f"{line} --preset digits5")
    assert "in the paper" not in result.stdout and "mnist has 20, not 25,000" in result.stderr
    whole = replace(suites.SUITES["digits5"], sizes=dict.fromkeys(digit_five.FILES, 20))
    monkeypatch.setitem(suites.SUITES, "digits5", whole)
    assert "85.6" in run_cli(f"{line} --preset digits5").stdout.partition("crma, in the paper")[2]
    for other in (f"{line} --preset digits5 --steps 3", f"{line} {QUICK_FLAGS}"):
        assert "in the paper" not in run_cli(other).stdout


@pytest.fixture
def server(here, monkeypatch):
    """Serves `content`. It breaks off after `cut` bytes, and honours ranges if `ranges`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked = int(self.headers.get("Range", "bytes=0-")[6:-1])
            served.asked.append(asked)
            start = asked * served.ranges
            if start >= len(served.content):
                return self.send_error(416)
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(served.content) - start))
            self.end_headers()
            return self.wfile.write(served.content[start : served.cut])

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "*")
    served = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    served.asked, served.cut, served.ranges = [], None, True
    served.url = f"http://127.0.0.1:{served.server_port}/file"
    threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
    yield served
    served.shutdown()
    served.server_close()


def publish(server, monkeypatch, form="gztar"):
    for name in ("amazon", "dslr", "webcam"):
        write_domain(Path("original/office31", name, "images"), 0, RNG, each=1)
    archive = Path(shutil.make_archive("office31", form, "original"))
    server.content = archive.read_bytes()
    remote = Remote(server.url, archive.name, hashlib.md5(server.content).hexdigest())
    monkeypatch.setitem(
        suites.SUITES, "office31", replace(suites.SUITES["office31"], remotes=(remote,))
    )
    return remote


@pytest.mark.parametrize(("form", "ranges"), [("gztar", True), ("zip", True), ("zip", False)])
def test_a_broken_download_goes_on_and_is_made_once(server, monkeypatch, form, ranges):
    publish(server, monkeypatch, form)
    with pytest.raises(CrmaError, match="Add --download"):
        read("office31")
    server.cut, server.ranges = 1000, ranges
    with pytest.raises(CrmaError, match="goes on from where it stopped"):
        read("office31", fetch=True)
    server.cut = None
    for _ in range(2):
        assert len(read("office31", fetch=True)) == 3
    assert server.asked == [0, 1000] and contents("data/office31") == contents("original/office31")


def test_a_stop_while_unpacking_is_never_taken_for_the_whole_set(server, monkeypatch):
    publish(server, monkeypatch)
    unpack = shutil.unpack_archive

    def stopping(*arguments, **options):
        unpack(*arguments, **options)
        shutil.rmtree("data/office31/dslr/images/dot")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "unpack_archive", stopping)
        with pytest.raises(KeyboardInterrupt):
            read("office31", fetch=True)
    with pytest.raises(CrmaError, match="Add --download"):
        read("office31")
    assert len(read("office31", fetch=True)["dslr"].test) == 3


def test_a_file_with_another_checksum_is_not_unpacked(server, monkeypatch):
    remote = publish(server, monkeypatch)
    server.content += b"x"
    with pytest.raises(CrmaError, match="not the published file"):
        download.fetch(remote, Path("data"), Reporter(True))
    assert not Path("data/office31").exists() and remote.name not in str(contents("data"))
