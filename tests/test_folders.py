"""Which folders are domains, splits and classes. No image is opened here."""

from pathlib import Path

import pytest

from crma.config.settings import Settings
from crma.errors import CrmaError
from crma.io import folders
from crma.io.discovery import find_domains
from crma.io.paths import source_names
from crma.tasks.classes import shared_classes


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def make(*names):
        for name in names:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).touch()

    return make


def domain(name, *splits, classes=("cat", "dog")):
    return [f"{name}/{split}/{c}/1.png" for split in splits or ["."] for c in classes]


def discover(*sources, target):
    return find_domains([Path(s) for s in sources], Path(target), Settings())


def test_stray_files_are_noted_and_hidden_ones_are_not(tree):
    tree("t/b/deep/2.JPG", "t/a.png", "t/notes.txt", "t/.DS_Store", "t/._a.png", "t/Thumbs.db")
    tree("t/.ipynb_checkpoints/a.png", "t/__MACOSX/a.png", "t/phone.heic")
    listing = folders.list_files(Path("t"))
    assert listing.ids == ["a.png", "b/deep/2.JPG", "phone.heic"]
    assert listing.notes == ["t: passed over 1 file with no image suffix: notes.txt."]


def test_links_are_followed_but_not_in_circles(tree):
    tree("a/cat/1.png", "elsewhere/2.png")
    Path("a/dog").symlink_to("../elsewhere")
    Path("a/cat/loop").symlink_to("..")
    assert folders.list_files(Path("a")).ids == ["cat/1.png", "dog/2.png"]


def test_a_class_holds_its_images_at_any_depth(tree):
    tree("a/cat/2020/1.png", "a/dog/1.png", "a/cover.png")
    listing = folders.labelled(folders.list_files(Path("a")))
    assert listing.labels() == ["cat", "dog"]
    assert "cover.png" in listing.notes[0]


@pytest.mark.parametrize(
    ("splits", "trained", "scored"),
    [
        (["train", "test"], "train", "test"),
        (["Train", "Val"], "Train", "Val"),
        (["train", "val", "test", "docs"], "train", "test"),
        (["seg_train", "seg_test"], "seg_train", "seg_test"),
        (["train2017", "val2017"], "train2017", "val2017"),
        (["train"], "train", "train"),
        (["test"], "test", "test"),
    ],
)
def test_splits_are_never_classes(tree, splits, trained, scored):
    tree(*domain("a", *splits))
    listing = folders.list_files(Path("a"))
    assert folders.labelled(listing).root == Path("a", trained)
    assert folders.labelled(listing).labels() == ["cat", "dog"]
    assert folders.labelled(listing, folders.HELD_OUT).root == Path("a", scored)


def test_a_train_beside_a_bus_is_a_class(tree):
    tree("a/train/1.png", "a/bus/1.png", "a/test_tube/1.png", "a/Unlabelled/1.png")
    assert folders.labelled(folders.list_files(Path("a"))).labels() == [
        "bus",
        "test_tube",
        "train",
    ]


@pytest.mark.parametrize(
    ("sources", "target"),
    [
        (["d/a", "d/b", "d/c"], "d/c"),
        (["d/a", "d/b", "d/c"], "d/c/test"),
        (["d/a/train", "d/b/train", "d/c/train"], "d/c"),
        (["d/a/train", "d/b/train", "d/c/train"], "d/c/train"),
        (["d/a/train", "d/b/train", "d/c/train"], "d/c/test"),
        (["d/a", "d/b", "d/b/../a", "d/c/", "d/README.md"], "link"),
    ],
)
def test_the_target_is_left_out_of_the_sources(tree, sources, target):
    tree("d/README.md", *(f for name in "abc" for f in domain(f"d/{name}", "train", "test")))
    Path("link").symlink_to("d/c")
    assert list(discover(*sources, target=target).sources) == ["a", "b"]


@pytest.mark.parametrize("layout", ["d/{}/seg_{}", "d/{}/{}2017", "d/lab_{}_{}"])
def test_the_targets_own_train_folder_is_no_source_however_it_is_named(tree, layout):
    tree(*(f for name in "abc" for s in ("train", "test") for f in domain(layout.format(name, s))))
    trains = [layout.format(name, "train") for name in "abc"]
    sources = discover(*trains, target=layout.format("c", "test")).sources
    assert [str(source.origin) for source in sources.values()] == trains[:2]


def test_a_target_inside_a_source_is_not_one_of_its_classes(tree):
    tree(*domain("a"), "a/new/1.png", "a/newt/1.png")
    assert discover("a", target="a/new").sources["a"].labels == ["cat", "dog", "newt"]


@pytest.mark.parametrize(
    ("roots", "names"),
    [
        (["x/a/train", "x/b/train"], ["a", "b"]),
        (["x/a/images", "x/b/images", "x/c"], ["a/images", "b/images", "c"]),
        (["x/a/train", "x/a/val"], ["train", "val"]),
        (["2020/a/train", "2021/a/train"], ["2020/a", "2021/a"]),
    ],
)
def test_sources_get_distinct_names(roots, names):
    assert source_names([Path(root) for root in roots]) == names


def test_a_source_that_may_be_a_folder_of_domains_gets_a_note(tree):
    tree(*domain("d/a"), *domain("d/b"), "new/1.png")
    assert "give each domain as a source: d/*" in discover("d", target="new").notes[0]


def test_spellings_of_a_class_are_one_class():
    labels = {"a": ["Cat", "café"], "b": ["cat", "CAFE\u0301 "], "c": ["cat", "Dog", "DOG"]}
    assert shared_classes(labels) == ["café", "cat", "Dog"]


@pytest.mark.parametrize(
    ("sources", "target", "message"),
    [
        (["d/lab_a"], "d/lab_x", "lab_x does not exist. Did you mean"),
        (["d/lab_a"], "d/lab_a", "no source besides the target"),
        (["d"], "d/lab_b", r"holds domains, not classes.*d/\*"),
        (["d"], "d/new", "holds domains, not classes"),
        (["flat"], "d/lab_a", "flat has no class folders"),
        (["split"], "d/lab_a", "split/train has no class folders"),
        (["d/lab_a"], "texts", "texts has no images or sounds: it holds only a.doc"),
        (["d/lab_a"], "texts/a.doc", "neither a folder nor an image"),
        (["one"], "d/lab_a", "one class only: cat"),
        (["d/lab_a", "plural"], "flat", "shares no class"),
    ],
)
def test_mistakes_are_named(tree, sources, target, message):
    tree(*domain("d/lab_a"), *domain("d/lab_b"), *domain("plural", classes=("cats", "dogs")))
    tree("d/new/1.png")
    tree("flat/1.png", "texts/a.doc", "one/cat/1.png", "split/train/1.png", "split/test/1.png")
    with pytest.raises(CrmaError, match=message):
        discover(*sources, target=target)
