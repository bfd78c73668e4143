"""Pretrained encoders: their embeddings, the cache, and finding their files."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import huggingface_hub
import numpy as np
import open_clip
import pytest
import timm
import tiny_encoders
import torch
from pictures import QUICK, extractor_of, rows, weights
from PIL import Image
from sentence_transformers import SentenceTransformer
from sheets import FAST
from tiny_encoders import reviews

import crma
from crma.encoders import backbones, cache, defaults, frozen, hub, int8, tokens
from crma.encoders.frozen import FrozenEncoder
from crma.methods.ensemble import network_of
from crma.nn.norm import batch_norms
from crma.progress import Reporter

pytestmark = pytest.mark.usefixtures("few_candidates")

LABS = (["lab_a", "lab_b"], "lab_c")
COMMIT = "c0ffee" + "0" * 34


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    root = tmp_path_factory.mktemp("encoders")
    tiny_encoders.save_timm(root / "timm")
    tiny_encoders.save_open_clip(root / "clip")
    tiny_encoders.save_sentences(root / "text")
    return root


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CRMA_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def encoded(monkeypatch):
    """A list of every sample that goes through an encoder."""
    seen, parts = [], frozen.Engine._parts
    monkeypatch.setattr(
        frozen.Engine, "_parts", lambda e, item: seen.append(item) or parts(e, item)
    )
    return seen


@pytest.fixture
def published(tmp_path, monkeypatch):
    """Puts a folder into an empty hub cache, as a download would."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))

    def publish(folder, name):
        home = tmp_path / "hub" / f"models--{name.replace('/', '--')}"
        shutil.copytree(folder, home / "snapshots" / COMMIT)
        (home / "refs").mkdir()
        (home / "refs/main").write_text(COMMIT)
        return home

    return publish


def encoder_in(folder, precision):
    model, _ = hub.fetch(hub.HubModel(str(folder)))
    return FrozenEncoder(
        "text" if folder.name == "text" else "image", model.name, model.revision, precision
    )


def encode_uncached(encoder, items):
    engine = encoder.engine(torch.device("cpu"), Reporter(True))
    return np.array([vector for block in engine.encode(items) for vector in block])


def samples(family):
    if family == "text":
        return [" ".join(text.split()[-14:]) for text in reviews(0, 9)["review"]]
    patches = np.random.default_rng(0).integers(256, size=(6, 2, 3, 3), dtype=np.uint8)
    return [Image.fromarray(pixels).resize((320, 240)) for pixels in patches]


@torch.no_grad()
def library_embeddings(folder, items):
    if folder.name == "text":
        return SentenceTransformer(str(folder)).encode(items, normalize_embeddings=True)
    if folder.name == "timm":
        model = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0)
        prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    else:
        clip, prepare = open_clip.create_model_from_pretrained(f"local-dir:{folder}")
        model = clip.visual
    return torch.nn.functional.normalize(model.eval()(torch.stack([*map(prepare, items)]))).numpy()


@pytest.mark.parametrize(("precision", "error"), [("fp32", 0.015), ("int8", 0.05)])
@pytest.mark.parametrize("family", ["timm", "clip", "text"])
def test_an_embedding_is_its_librarys_whatever_else_is_encoded(tiny, family, precision, error):
    items, encoder = samples(family), encoder_in(tiny / family, precision)
    ours, theirs = encode_uncached(encoder, items), library_embeddings(tiny / family, items)
    assert np.linalg.norm(ours - theirs, axis=1).max() < error
    assert np.linalg.norm(theirs[0] - theirs[1]) > 2 * error
    alone = np.concatenate([encode_uncached(encoder, [item]) for item in items])
    np.testing.assert_allclose(alone, ours, atol=0 if precision == "int8" else 1e-5)


@pytest.mark.parametrize(("precision", "error"), [("fp32", 1e-4), ("int8", 0.05)])
@pytest.mark.parametrize("family", ["timm", "text"])
def test_early_features_follow_the_embedding(tiny, family, precision, error):
    items, plain = samples(family), encoder_in(tiny / family, "fp32")
    embedded, joined = encode_uncached(plain, items), replace(plain, has_early_features=True)
    ours = encode_uncached(replace(joined, precision=precision), items)
    assert ours.shape[1] == joined.backbone().width == 2 * embedded.shape[1]
    np.testing.assert_allclose(ours[:, : embedded.shape[1]] * 2**0.5, embedded, atol=error)
    alone = np.concatenate([encode_uncached(joined, [item]) for item in items])
    np.testing.assert_allclose(alone, ours, atol=error)
    assert ours[:, embedded.shape[1] :].std(0).max() > 0.005


@pytest.mark.parametrize("family", ["timm", "clip", "text"])
def test_every_product_with_weights_is_in_int8(tiny, family):
    import onnx

    encoder = encoder_in(tiny / family, "int8")
    encoder.engine(torch.device("cpu"), Reporter(True))
    graph = onnx.load(encoder.store.folder / int8.GRAPH).graph
    constants = {tensor.name for tensor in graph.initializer}
    products = [n for n in graph.node if n.op_type in ("MatMul", "Gemm", "MatMulInteger")]
    assert {n.op_type for n in products if n.input[1] in constants} == {"MatMulInteger"}
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


def test_a_long_text_loses_nothing_when_frozen_and_its_middle_when_trained(tiny):
    loaded = backbones.load(hub.HubModel(str(tiny / "text")), "text")
    tokeniser, text = tokens.Tokeniser(**loaded.preparation), " ".join(tiny_encoders.WORDS[6:])
    windows = [window.tolist() for window in tokeniser.windows(text, 512)]
    assert windows == [[2, *range(first, first + 10), 3] for first in (6, 16, 26)]
    assert tokeniser.ends(text, 6).tolist() == [2, 6, 7, 34, 35, 3]


def test_only_new_content_is_encoded(tiny, labs, own_cache, encoded, run_cli):
    options = FAST | {"encoder": str(tiny / "clip"), "precision": "fp32"}
    Path("lab_c/broken.png").write_text("no picture")
    first = crma.adapt(*LABS, **options)
    assert len(encoded) == 3 * 36 + 1 and first.predict("lab_c")[12] == ""
    Path("lab_c/broken.png").unlink()
    Path("lab_c").rename("moved")
    encoded.clear()
    assert weights(crma.adapt(LABS[0], "moved", **options)) == weights(first) and not encoded
    Image.new("RGB", (9, 9), "red").save("moved/new.png")
    Image.new("RGB", (9, 9), "blue").save("moved/bar/bar00.png")
    first.predict("moved")
    assert sorted(Path(path).name for path in encoded) == ["bar00.png", "new.png"]
    crma.adapt(LABS[0], "moved", image_size=16, **options)
    assert len(encoded) == 2 + 109

    Path("cache/mine.txt").write_text("precious")
    assert "110" in run_cli("cache").stdout
    assert cache.entries()[0].folder.stat().st_mode & 0o077 == 0
    run_cli("cache clear")
    assert os.listdir("cache") == ["mine.txt"] and "empty" in run_cli("cache show").stdout


def test_a_stop_loses_one_block_at_most(tiny, own_cache, encoded, monkeypatch):
    encoder, texts = encoder_in(tiny / "text", "fp32"), list(reviews(0)["review"])
    monkeypatch.setattr(frozen, "BLOCK", 1)
    put = cache.Store.put

    def stopping(store, vectors):
        put(store, vectors)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(cache.Store, "put", stopping)
        with pytest.raises(KeyboardInterrupt):
            encoder.embed(texts, torch.device("cpu"), Reporter(True), "t")
    kept = cache.entries()[0].samples
    encoded.clear()
    whole = encoder.embed(texts, torch.device("cpu"), Reporter(True), "t").values
    assert kept > 0 and len(encoded) == len(texts) - kept
    np.testing.assert_allclose(whole, encode_uncached(encoder, texts), atol=1e-5)


def test_the_cache_survives_two_writers_and_a_kill(own_cache):
    writer = (
        "import itertools, numpy; from crma.encoders.cache import Store; store = Store({})\n"
        "for n in itertools.count():\n"
        "    store.put({b'%d' % k: numpy.full(999, k) for k in range(50 * n, 50 * n + 50)})\n"
        "    print(flush=True)"
    )
    writers = [
        subprocess.Popen([sys.executable, "-c", writer], stdout=subprocess.PIPE) for _ in "ab"
    ]
    for process in writers:
        assert [process.stdout.readline() for _ in range(10)] == [b"\n"] * 10
        process.kill()
        process.communicate()
    total = cache.entries()[0].samples
    stored = cache.Store({}).get([b"%d" % key for key in range(total)])
    assert len(stored) == total >= 500 and all((v == int(k)).all() for k, v in stored.items())


def test_a_damaged_cache_gives_no_wrong_embedding(own_cache):
    store = cache.Store({})
    store.put({b"a": np.ones(4), b"b": np.zeros(4)})
    (vectors,) = store.folder.glob(f"*{cache.VECTORS}")
    vectors.write_bytes(b"x" + vectors.read_bytes()[1:])
    assert [*store.get([b"a", b"b"])] == [b"b"]
    vectors.unlink()
    with pytest.raises(crma.CrmaError, match="crma cache clear"):
        store.get([b"a"])
    cache.clear()
    assert store.get([b"a"]) == {}


@pytest.mark.parametrize(
    "options", [{"precision": "int8"}, {"finetune": True, "learning_rate": 0.03}]
)
def test_text_is_learnt_frozen_or_fine_tuned(tiny, here, options):
    options = FAST | options | {"encoder": str(tiny / "text"), "steps": 120}
    model = crma.adapt([reviews(0), reviews(1)], reviews(2), out="run", **options)
    assert model.evaluate(reviews(2)).accuracy > 0.9
    assert model.summary["columns"] == {"review": "text"}
    again = crma.load("run").predict_proba(list(reviews(2)["review"]))
    np.testing.assert_array_equal(again, model.predict_proba(reviews(2)))


def test_images_text_and_numbers_in_one_table(tiny, labs):
    def table(seed, lab):
        paths = [str(path) for path in sorted(Path(lab).glob("*/*.png"))]
        return reviews(seed, 36).assign(photo=paths, size=np.arange(36) % 5)

    model = crma.adapt(
        [table(0, "lab_a")],
        table(1, "lab_b"),
        columns=["review=text", "size=number"],
        encoder=str(tiny / "clip"),
        text_encoder=str(tiny / "text"),
        **FAST,
    )
    assert model.spec.preprocessor.widths == [24, 64, 1]


def test_photos_and_text_get_frozen_defaults_and_a_model_says_what_it_needs(
    tiny, labs, published, own_cache, run_cli
):
    for path in labs.glob("lab_?/*/*.png"):
        Image.open(path).resize((80, 80)).save(path)
    dry = crma.adapt(*LABS, dry_run=True, device="cpu")
    assert dry.untimed == [f"downloading {defaults.PHOTO_ENCODER}"] and dry.seconds["encoding"] > 0

    home = published(tiny / "clip", defaults.PHOTO_ENCODER)
    published(tiny / "text", defaults.TEXT_ENCODER)
    texts = crma.adapt(reviews(0), reviews(1), precision="fp32", **FAST)
    engine = texts.spec.preprocessor.encoders["text"].engine(torch.device("cpu"), Reporter(True))
    assert engine.tokeniser.ends("good", 9).tolist() == [2, 1, 1, 4, 3]  # after `query:`
    assert texts.summary["settings"]["encoder"] == f"{defaults.TEXT_ENCODER}@{COMMIT}"
    model = crma.adapt(*LABS, out="run", precision="fp32", **FAST)
    assert weights(crma.adapt(*LABS, **model.summary["settings"])) == weights(model)
    assert crma.adapt(*LABS, dry_run=True, precision="fp32").seconds["encoding"] == 0

    shutil.rmtree(home)
    run_cli("predict run lab_c --out cached.csv")
    assert rows("cached.csv") == rows("run/predictions.csv")
    cache.clear()
    frozen._engine.cache_clear()
    output = run_cli("predict run lab_c --out labels.csv", status=1).stderr
    assert f"hf download {defaults.PHOTO_ENCODER} --revision {COMMIT}" in output


def test_fine_tuned_e5_gets_its_prompt(tiny, published):
    published(tiny / "text", defaults.TEXT_ENCODER)
    model = crma.adapt(reviews(0), reviews(1), finetune=True, **FAST | {"steps": 2})
    assert model.spec.preprocessor.tokeniser().ends("good", 9).tolist() == [2, 1, 1, 4, 3]


def test_texts_that_the_tokeniser_cannot_read_are_not_copies(tiny):
    def unknown(first):
        return reviews(0).assign(review=[f"word{first + at} is not known" for at in range(60)])

    options = FAST | {"encoder": str(tiny / "text"), "columns": ["review=text"]}
    copies = [
        crma.adapt([reviews(1), unknown(0)], unknown(first), **options).summary["verdict"]["copies"]
        for first in (60, 40)
    ]
    assert copies == [0, 20]


@pytest.mark.parametrize("lost", ["model.safetensors", "tokenizer.json", "1_Pooling/config.json"])
def test_a_partly_downloaded_encoder_is_not_at_hand(lost, tiny, here, published):
    SentenceTransformer(str(tiny / "text")).save("whole", create_model_card=False)
    home, model = published("whole", "some/encoder"), hub.HubModel("some/encoder")
    assert hub.find_local(model)[0].revision == COMMIT
    (home / "snapshots" / COMMIT / lost).unlink()
    assert hub.find_local(model) is None


def test_a_gated_encoder_says_how_to_log_in(monkeypatch):
    def refuse(*_, **__):
        gated = huggingface_hub.errors.GatedRepoError
        raise gated.__new__(gated)  # Its arguments differ between releases.

    monkeypatch.setattr(huggingface_hub, "snapshot_download", refuse)
    with pytest.raises(crma.CrmaError, match=r"is gated\. Accept its terms .* `hf auth login`"):
        hub.fetch(hub.HubModel("some/encoder"))


def test_a_local_encoder_may_move_but_not_change(tiny, labs, own_cache):
    shutil.copytree(tiny / "clip", "mine")
    model = crma.adapt(*LABS, out="run", encoder="mine", precision="fp32", **FAST)
    expected = model.predict("lab_c")
    Path("mine").rename("moved")
    cache.clear()
    frozen._engine.cache_clear()
    with pytest.raises(crma.CrmaError, match="give its place with --encoder"):
        crma.load("run").predict("lab_c")
    assert (crma.load("run", encoder="moved").predict("lab_c") == expected).all()
    shutil.copytree(tiny / "timm", "mine")
    with pytest.raises(crma.CrmaError, match="not the encoder that the model was trained with"):
        crma.load("run").predict("lab_c")


@pytest.mark.parametrize("name", ["test_resnet", "timm/test_vit"])
def test_a_fine_tuned_timm_model_starts_from_its_weights_and_loads_without_them(
    name, labs, published
):
    tiny_encoders.save_timm(labs / "original", name.removeprefix("timm/"))
    home = published(labs / "original", f"timm/{hub.timm_name(name)}")
    options = QUICK | {"image_size": 32, "steps": 2, "finetune": True}
    model = crma.adapt(*LABS, out="run", encoder=name, **options)
    original = timm.create_model("local-dir:original", pretrained=True)
    key, trained = list(extractor_of(model).named_parameters())[2]
    assert 0 < (trained - original.get_parameter(key)).abs().max() < 1e-3
    shutil.rmtree(home)
    assert (
        crma.load("run", device="cpu").predict_proba("lab_c") == model.predict_proba("lab_c")
    ).all()


@pytest.mark.parametrize(
    ("method", "share", "kept"),
    [("auto", None, 0.5), ("mdda", None, 0.5), ("crma", 0, 0), ("crma", 1, 1)],
)
def test_the_last_batch_norm_layers_keep_their_pretrained_statistics(
    method, share, kept, labs, published
):
    tiny_encoders.save_timm(labs / "original", "test_resnet")
    published(labs / "original", f"timm/{hub.timm_name('test_resnet')}")
    options = QUICK | {"image_size": 32, "steps": 4, "finetune": True, "method": method}
    model = crma.adapt(*LABS, encoder="test_resnet", frozen_batch_norm=share, **options)
    before = batch_norms(timm.create_model("local-dir:original", pretrained=True))
    trained = network_of(model.classifier)
    after = batch_norms(trained.copies[0] if trained.copies else trained.network.extractor)
    same = [a.running_mean.equal(b.running_mean) for a, b in zip(after, before, strict=True)]
    frozen = round(kept * len(same))
    assert same == [False] * (len(same) - frozen) + [True] * frozen


def test_only_a_fine_tuned_network_has_statistics_to_keep(labs):
    with pytest.raises(crma.CrmaError, match="--frozen-batch-norm is for a pretrained network"):
        crma.adapt(*LABS, frozen_batch_norm=0.5, **QUICK)


def test_an_open_clip_model_can_be_fine_tuned(tiny, labs):
    model = crma.adapt(*LABS, out="run", encoder=str(tiny / "clip"), finetune=True, **FAST)
    assert model.summary["settings"]["image_size"] == 32
    assert (
        crma.load("run", device="cpu").predict_proba("lab_c") == model.predict_proba("lab_c")
    ).all()


@pytest.mark.parametrize(
    ("text", "kind", "name"),
    [
        ("resnet18", "image", "timm/resnet18.a1_in1k"),
        ("hf-hub:timm/resnet18.tv_in1k", "image", "timm/resnet18.tv_in1k"),
        ("ViT-B-32:openai", "image", "timm/vit_base_patch32_clip_224.openai"),
        ("all-MiniLM-L6-v2", "text", "sentence-transformers/all-MiniLM-L6-v2"),
    ],
)
def test_names(text, kind, name):
    assert hub.parse(f"{text}@{COMMIT}", kind) == hub.HubModel(name, COMMIT)


def test_mistakes_get_a_message(tiny, labs, monkeypatch):
    shutil.copytree(tiny / "timm", "pickled")
    Path("pickled/model.safetensors").rename("pickled/pytorch_model.bin")
    for encoder, message in [
        ("resnett18", "Did you mean resnet18"),
        ("./nowhere", "does not exist"),
        ("pickled", "pickles are never loaded"),
        (str(tiny / "text"), "cannot encode images"),
        ("someone/something", huggingface_hub.constants.HF_HUB_CACHE),
    ]:
        with pytest.raises(crma.CrmaError, match=message):
            crma.adapt(*LABS, encoder=encoder, **FAST)
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(crma.CrmaError, match=r'pip install "\.\[photos\]"'):
        crma.adapt(*LABS, encoder="resnet18", **FAST)
