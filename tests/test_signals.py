"""Signals and sound: reading them, their features and alignment, and every command on them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
import transformers
from pictures import rows
from waves import PLAIN, recordings, waves, write_sounds

import crma
from crma.config.settings import ReadOptions
from crma.encoders import graphs, speech
from crma.encoders.hub import HubModel
from crma.io.tables import layout
from crma.modalities.signal.base import moments
from crma.nn.signal.alignment import Alignment
from crma.nn.signal.features import FAMILIES
from crma.nn.signal.spectra import Fourier, Windows

SOURCES, (X, Y) = [waves(0), waves(1)], waves(2)


def padded(x, extra):
    return torch.nn.functional.pad(torch.as_tensor(x), (0, extra), value=torch.nan)


def exported(model, x):
    model.export("model.onnx")
    session = graphs.session(Path("model.onnx"), threads=1)
    about = json.loads(session.get_modelmeta().custom_metadata_map["inputs"])["signals"]
    signals = np.stack([padded(each, about["length"] - each.shape[1]) for each in x])
    return session.run(["probabilities"], {"signals": signals})[0]


def cut(table, window=64, **options):
    return layout.read(table, "table", ReadOptions(window=window, **options))


@pytest.mark.parametrize("name", FAMILIES)
def test_features_do_not_depend_on_padding(name):
    family = FAMILIES[name](3, 50)
    plain, longer = (family(Windows.of(padded(X[:4], extra))) for extra in (0, 77))
    torch.testing.assert_close(plain, longer, atol=2e-3, rtol=1e-3)
    assert plain.std(0).mean() > 0.01


def test_the_transform_is_fouriers():
    parts = Fourier(64, 64, taper=1e-6)(torch.from_numpy(X), 0, 1)[:, :, 0].numpy()
    np.testing.assert_allclose(parts[:, :, 0] - 1j * parts[:, :, 1], np.fft.rfft(X) / 8, atol=1e-4)


@pytest.mark.parametrize("kind", ["gain", "channels", "spectrum", "both"])
def test_an_alignment_undoes_what_it_is_named_for(kind):
    x = np.random.default_rng(0).normal(size=(60, 3, 256)).astype("f")
    changed = 5 + x * np.float32([[1], [30], [0.2]])
    if kind in ("channels", "both"):
        changed = np.float32([[1, 0.01, 0], [5, 1, 0], [0, 0.01, 1]]) @ changed
    if kind in ("spectrum", "both"):
        changed = changed + 0.6 * np.roll(changed, 1, axis=2)
    usual = moments([*x])
    aligned = Alignment.fit(kind, moments([*changed]), usual.amplitudes)(torch.from_numpy(changed))
    found = moments([*aligned.centred.numpy()])
    torch.testing.assert_close(found.spectra[2:-2], usual.spectra[2:-2], atol=0.08, rtol=0)
    assert aligned.mean.mean(0).abs().max() < 0.01


def test_arrays_are_taken_either_way_round_and_of_any_length(here, monkeypatch):
    monkeypatch.setattr("crma.modalities.signal.selection.LEAST_SHARE", 0)  # All are exported.
    sources = [(x.swapaxes(1, 2), y) for x, y in SOURCES]
    model = crma.adapt(sources, X, alignment="both", out="run", **PLAIN)
    assert (model.predict(X) == Y).all() and model.spec.preprocessor.families == [*FAMILIES]
    uneven = [x[:, : 40 + row % 20] for row, x in enumerate(X)]
    together = crma.load("run").predict_proba(uneven)
    assert (together.argmax(1) == (Y == "low")).all()
    np.testing.assert_allclose(model.predict_proba([uneven[3].T]), together[3:4], atol=1e-3)
    np.testing.assert_allclose(exported(model, uneven), together, atol=2e-3)
    with pytest.raises(crma.CrmaError, match="3 channels is expected"):
        model.predict(X[:, :2])


def test_axes_that_cannot_be_told_apart_are_refused():
    square = np.random.default_rng(0).normal(size=(40, 20, 24)), Y
    with pytest.raises(crma.CrmaError, match=r"which axis is time.*--column x=signal"):
        crma.adapt([square], square[0], **PLAIN)
    for kind in ("signal", "vector"):
        assert crma.adapt([square], square[0], columns={"x": kind}, **PLAIN).summary["columns"] == {
            "x": kind
        }


def test_channels_that_are_mixed_anew_in_each_domain_are_aligned():
    def person(seed):
        x, y = waves(seed, 60)
        loud = np.random.default_rng(seed).normal(size=(60, 1, 64)) * [[20], [-20], [seed * 9]]
        return x + loud.astype("f"), y

    x, y = person(3)
    model = crma.adapt([person(0), person(1), person(2)], x, **PLAIN)
    assert "channel covariance" in model.spec.describe() and (model.predict(x) == y).mean() > 0.9


def test_aligning_a_target_that_lacks_a_class_is_doubted():
    def sensor(seed, gain, classes=3):
        y = np.arange(90) % classes
        noise = np.random.default_rng(seed).normal(size=(90, 1, 32))
        return gain * np.array([0.05, 0.5, 1.5])[y, None, None] * noise, y

    sources = [sensor(seed, gain) for seed, gain in enumerate([1, 3, 0.3])]
    for classes, status in ((3, "ok"), (2, "doubtful")):
        model = crma.adapt(sources, sensor(3, 1, classes)[0], alignment="gain", **PLAIN)
        assert model.summary["verdict"]["status"] == status


@pytest.mark.parametrize("form", ["TimeMs", "epoch", "{:02.0f}:{:06.3f}", "1:{:02.0f}:{:06.3f}"])
def test_a_clock_of_any_spelling_is_no_channel_and_shows_its_gaps(form):
    seconds = np.arange(600) // 2 / 10 + 600 * (np.arange(600) >= 250)
    clock = [form.format(*divmod(s, 60)) for s in seconds] if "{" in form else seconds
    windows = cut(recordings(0)[["ax"]][:600].assign(**{form: clock}), 100)
    assert windows.channels == ("ax",) and windows.ids[2] == "rows 251-350"


def test_a_domain_at_another_rate_is_kept_and_named():
    tables = [recordings(seed, site) for seed, site in enumerate("abc")]
    tables[2]["Time"] *= 5
    found = crma.adapt(pd.concat(tables), "c", domain="site", window=64, **PLAIN).summary
    assert found["data"]["target"]["rows"] == 20 and found["checks"][0]["check"] == "rate"
    with pytest.raises(crma.CrmaError, match="where trial changes"):
        cut(tables[0].sort_values("Time"))


def test_a_dead_channel_and_other_units_are_mended_and_named():
    broken = X * np.float32([[1000], [0], [1000]])
    broken[0], broken[1, :, 5:9] = np.nan, np.nan
    model = crma.adapt(SOURCES, broken, **PLAIN)
    said = " ".join(check["text"] for check in model.summary["checks"])
    assert "channel 1 is left out" in said and "one gain" in said
    assert model.predict(broken).tolist() == ["", *Y[1:]]


def test_no_window_crosses_a_recording_a_subject_or_a_gap():
    table = recordings(0)
    assert cut(table).channels == ("ax", "ay", "az") and len({*cut(table).groups}) == 4
    np.testing.assert_array_equal(cut(table).columns["signal"][1], table.iloc[64:128, :3].T)
    for kept in ("Time", "trial"):
        starts = cut(table[["ax", "ay", kept]], 100).row_numbers - 1
        assert starts.tolist() == [320 * take + at for take in range(4) for at in (0, 100, 200)]
    moments = pd.to_datetime(table["Time"] + 7 * table["trial"], unit="s")
    dated = table[["ax"]].assign(when=moments.dt.strftime("%Y-%m-%d %H:%M:%S.%f"))
    assert cut(dated, 200).ids[:2] == ["rows 1-200", "rows 321-520"]
    assert cut(dated, 200, ignore=["when"]).ids[1] == "rows 201-400"
    assert cut(table.drop(range(70, 80)), 64).ids[:2] == ["rows 1-64", "rows 71-134"]
    with pytest.raises(crma.CrmaError, match="longest unbroken recording in table has 320 rows"):
        cut(table, 400)
    with pytest.raises(crma.CrmaError, match="runs backwards"):
        cut(table[::-1])


def test_a_window_of_mixed_labels_has_none_and_a_measurement_is_averaged():
    table = recordings(0)[["ax", "label"]]
    assert cut(table, 128).columns["label"][:4].to_list() == ["high", "high", None, "low"]
    measured = cut(table.assign(label=table["ax"][1:] + 2), 128).columns["label"]
    assert measured[0] == pytest.approx(table["ax"][1:128].mean() + 2)


def test_long_recordings_run_through_every_command(here, run_cli):
    tables = [recordings(seed, site).assign(age=seed) for seed, site in enumerate("abc")]
    pd.concat(tables).to_csv("all.csv", index=False)
    line = "adapt all.csv --domain site --target c --window 64 --out run"
    assert "3 channels (ax, ay, az)" in run_cli(f"{line} --set only=linear --samples").output
    truth = tables[2]["label"][::64].tolist()
    assert [row["label"] for row in rows("run/predictions.csv")] == truth
    assert rows("run/predictions.csv")[0]["id"] == "rows 2561-2624"
    assert "data:image/jpeg" in Path("run/report.html").read_text()
    tables[2][["az", "Time", "ay", "ax"]].rename(columns=str.upper).to_csv("new.csv", index=False)
    assert crma.load("run").predict("new.csv").tolist() == truth
    run_cli("review run -n 5")
    drawn = pd.read_csv("review.csv")
    drawn.assign(label="low").to_csv("review.csv", index=False)
    assert crma.load("run").evaluate("review.csv").samples == 5
    assert crma.load("run").evaluate("all.csv").accuracy == 1
    run_cli(f"{line} --set only=linear --target-labels review.csv --overwrite")
    run_cli("report run")


def test_sounds_of_any_rate_and_format_are_read_and_a_damaged_one_is_named(here, run_cli):
    write_sounds("a", 0, 44_100, "flac")
    write_sounds("b", 1, 16_000, "mp3")
    write_sounds("c", 2, 8000, "ogg")
    Path("c/low/bad.wav").write_text("no sound")
    assert "8,000 Hz" in run_cli("adapt a b --target c --dry-run").output
    output = run_cli("adapt a b --target c --out run --set only=linear").output
    assert "could not read 1 signal: low/bad.wav" in output
    model = crma.load("run")
    assert model.evaluate("c").accuracy == 1
    sound, rate = soundfile.read("a/high/0.flac")
    soundfile.write("stereo.wav", np.column_stack([sound, sound]), rate)
    embedded = [{"bytes": Path("stereo.wav").read_bytes(), "path": None}]
    for data in ("stereo.wav", ["stereo.wav"], pd.DataFrame({"clip": embedded})):
        assert model.predict(data).tolist() == ["high"]


@pytest.mark.parametrize("method", ["crma", "auto"])
def test_the_compact_network_learns_raw_signals(method, here):
    options = {"encoder": "compact", "method": method, "steps": 40, "batch_size": 8}
    model = crma.adapt(SOURCES, X, quiet=True, report=False, out="run", **options)
    assert (crma.load("run").predict(X) == Y).mean() > 0.9
    assert model.spec.describe() == "compact on 64 samples of each signal"


@pytest.mark.parametrize("kind", ["Whisper", "Wav2Vec2"])
def test_a_speech_model_encodes_clips_whatever_their_padding(kind, here):
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    if kind == "Whisper":
        sizes = {"d_model": 12, "encoder_layers": 2, "decoder_layers": 1, "vocab_size": 9}
        sizes |= {f"{token}_token_id": 0 for token in ("pad", "bos", "eos", "decoder_start")}
    else:
        sizes |= {"conv_dim": [8] * 7, "intermediate_size": 8}
    config = getattr(transformers, f"{kind}Config")(**sizes)
    getattr(transformers, f"{kind}Model")(config).save_pretrained("model")
    getattr(transformers, f"{kind}FeatureExtractor")().save_pretrained("model")
    encoder, x = speech.load(HubModel(str(here / "model")), 4000), torch.randn(2, 1, 9000)
    plain, longer = (encoder(Windows.of(padded(x, extra))) for extra in (0, 20_000))
    torch.testing.assert_close(plain, longer, atol=1e-4, rtol=0)
    if kind == "Whisper":
        write_sounds("a", 0)
        write_sounds("b", 1)
        crma.adapt("a", "b", encoder="./model", out="run", **PLAIN)
        expected = [float(row["confidence"]) for row in rows("run/predictions.csv")]
        np.testing.assert_allclose(
            crma.load("run").predictions("b").confidence, expected, atol=1e-3
        )
