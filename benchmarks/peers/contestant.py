"""Train one peer for a given time, and write its accuracy along the way. `race.py` runs this.

It needs only the peers' environment. Each peer gets its own example's network and settings, and the
quickest loader that there is: all images decoded once, and held in memory. The clock runs from the
start of the process, and stands still while a model is scored.
"""

import argparse
import json
import time
import warnings
from pathlib import Path

import numpy as np
import psutil
import torch
from PIL import Image
from torch import nn

CHECKS = (0.025, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8)  # shares of the time, at which a model is scored
GLIMPSE = 1000  # samples that score an unfinished model
PHOTO_SIZE = 112  # at 224, the time allows a CPU under a hundred steps


class TimeUp(Exception):
    pass


class Clock:
    def __init__(self, seconds, test):
        self.seconds, self.test = seconds, test
        self.start, self.due = psutil.Process().create_time(), list(CHECKS)
        self.curve, self.samples, self.first = [], 0, None

    @property
    def spent(self):
        return time.time() - self.start

    def stepped(self, samples, model):
        self.samples += samples
        self.first = self.first or (self.spent, self.samples)
        if self.spent >= self.seconds:
            self.score(model, len(self.test[0]))
            raise TimeUp
        if self.due and self.spent >= self.due[0] * self.seconds:
            self.due = [share for share in self.due if share * self.seconds > self.spent]
            self.score(model, GLIMPSE)

    @torch.no_grad()
    def score(self, model, most):
        spent, (x, y) = self.spent, self.test
        rows = torch.randperm(len(x), generator=torch.Generator().manual_seed(0))[:most]
        model.eval()
        right = sum(int((model(x[part]).argmax(1) == y[part]).sum()) for part in rows.split(100))
        model.train()
        self.curve.append([spent, right / len(rows)])
        self.start = time.time() - spent

    def result(self):
        rate = (self.samples - self.first[1]) / (self.curve[-1][0] - self.first[0])
        return {"curve": self.curve, "samples_a_second": rate}


def folder(root, size):
    paths = sorted(root.glob("*/*"))
    classes = sorted({path.parent.name for path in paths})
    pixels = [np.asarray(Image.open(path).convert("RGB").resize((size, size))) for path in paths]
    labels = torch.tensor([classes.index(path.parent.name) for path in paths])
    return torch.from_numpy(np.stack(pixels)).permute(0, 3, 1, 2), labels


def read(data, target, size):
    """The sources as (x, y), the target's x, and (x, y) to score on."""
    if not size:
        arrays = {path.stem: np.load(path) for path in sorted(data.glob("*.npz"))}
        found = {n: (torch.from_numpy(a["x"]), torch.from_numpy(a["y"])) for n, a in arrays.items()}
    else:
        roots = {root.name: root for root in sorted(data.iterdir())}
        found = {
            name: folder(root / "train" if (root / "train").is_dir() else root, size)
            for name, root in roots.items()
        }
    own, split = found.pop(target), data / target / "test"
    return list(found.values()), own[0], folder(split, size) if split.is_dir() else own


class Normalise(nn.Module):
    def forward(self, pixels):
        mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
        return (pixels / 255 - mean) / std


class Mean(nn.ModuleList):
    def forward(self, features):
        return torch.stack([head(features) for head in self]).mean(0)


def resnet():
    """torchvision's ResNet-18 weights, which all three peers' examples use for photos."""
    import timm

    return timm.create_model("resnet18.tv_in1k", pretrained=True, num_classes=0), 512


def draw(x, size):
    return torch.randint(len(x), (size,))


def pykale(sources, target, classes, kind, clock):
    """M3SDA, as examples/multisource_adapt sets it. Its 120 epochs share the time equally."""
    import pytorch_lightning
    from kale.embed.image_cnn import SmallCNNFeature
    from kale.loaddata.multi_domain import MultiDomainDataset
    from kale.pipeline.multi_domain_adapter import create_ms_adapt_trainer
    from kale.predict.class_domain_nets import ClassNetSmallImage

    domains, epochs = [*sources, (target, torch.zeros(len(target), dtype=torch.int64))], 120
    each = 100 // len(domains)

    class Loader(MultiDomainDataset):
        def __init__(self):
            self.domain_to_idx = {f"d{at}": at for at in range(len(domains))}

        def prepare_data_loaders(self, **_):
            pass

        def get_domain_loaders(self, **_):
            return self

        def __len__(self):
            return 10**9

        def __iter__(self):
            epoch, of = model.current_epoch + 1, torch.arange(len(domains)).repeat_interleave(each)
            while True:
                drawn = [(x[rows], y[rows]) for x, y in domains for rows in [draw(x, each)]]
                yield *map(torch.cat, zip(*drawn, strict=True)), of
                clock.stepped(len(of), whole)
                if epoch < epochs and clock.spent > clock.seconds * epoch / epochs:
                    return

    trunk = SmallCNNFeature(3) if kind == "digits" else resnet()[0]
    sgd = {"momentum": 0.9, "weight_decay": 0.0005, "nesterov": True}
    model = create_ms_adapt_trainer(
        "M3SDA",
        Loader(),
        nn.Sequential(Normalise(), trunk),
        ClassNetSmallImage,
        n_classes=classes,
        target_domain=f"d{len(sources)}",
        nb_init_epochs=20,
        nb_adapt_epochs=epochs,
        init_lr=0.001,
        optimizer={"type": "SGD", "optim_params": sgd},
    )
    whole = nn.Sequential(model.feat, Mean(model.classifiers.values()))
    quiet = dict.fromkeys(
        ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
    )
    pytorch_lightning.Trainer(max_epochs=epochs, limit_val_batches=0, **quiet).fit(model)


def skada(sources, target, classes, kind, clock):
    """DANN, as examples/deep/plot_adversarial.py sets it.

    Its default critic ends in a softmax over one number, and cannot learn. This one has a sigmoid.
    """
    from skada.deep import DANN
    from skada.deep.modules import DomainClassifier, MNISTtoUSPSNet
    from skorch.callbacks import Callback

    class Timed(Callback):
        def on_batch_end(self, net, batch, **_):
            clock.stepped(len(batch[0]["X"]), net.module_.base_module_)

    if kind == "digits":
        trunk, layer, width = MNISTtoUSPSNet(), "1.fc1", 128
        trunk.conv1 = nn.Conv2d(3, 32, 3)  # for colour
        module = nn.Sequential(Normalise(), trunk)
    else:
        (trunk, width), layer = resnet(), "1"
        module = nn.Sequential(Normalise(), trunk, nn.Linear(width, classes))
    critic = DomainClassifier(width)
    critic.classifier[-1] = nn.Sigmoid()
    x, y = map(torch.cat, zip(*sources, strict=True))
    domain = torch.cat([torch.ones(len(x)), -torch.ones(len(target))]).long()
    DANN(
        module,
        layer_name=layer,
        domain_classifier=critic,
        batch_size=128,
        max_epochs=10**6,
        train_split=False,
        reg=0.01,
        lr=0.01,
        verbose=0,
        callbacks=[Timed()],
    ).fit(torch.cat([x, target]), torch.cat([y, -torch.ones(len(target)).long()]), domain)


def pytorch_adapt(sources, target, classes, kind, clock):
    """MCD, with the library's default optimiser, classifiers and repeats."""
    from pytorch_adapt.hooks import MCDHook
    from pytorch_adapt.layers import MultipleModels
    from pytorch_adapt.models import Classifier, MNISTFeatures

    if kind == "embeddings":
        width = 256
        trunk = nn.Sequential(nn.Linear(target.shape[1], width), nn.ReLU())
    else:
        trunk, width = (MNISTFeatures(), 1200) if kind == "digits" else resnet()
        trunk = nn.Sequential(Normalise(), trunk)
    heads = [Classifier(classes, width, 256) for _ in range(2)]
    models = {"G": trunk, "C": MultipleModels(*heads)}
    hook = MCDHook(*([torch.optim.Adam(m.parameters(), lr=0.0001)] for m in models.values()))
    x, y = map(torch.cat, zip(*sources, strict=True))
    whole, size = nn.Sequential(trunk, Mean(heads)), 32
    while True:
        rows = draw(x, size)
        batch = {"src_imgs": x[rows], "src_labels": y[rows]}
        hook(models | batch | {"target_imgs": target[draw(target, size)]})
        clock.stepped(2 * size, whole)


PEERS = {"pykale": pykale, "skada": skada, "pytorch-adapt": pytorch_adapt}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("kind", choices=["digits", "photos", "embeddings"])
    parser.add_argument("data", type=Path)
    parser.add_argument("target")
    parser.add_argument("seconds", type=float)
    parser.add_argument("out", type=Path)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    sizes = {"digits": 28 if given.peer == "skada" else 32, "photos": PHOTO_SIZE, "embeddings": 0}
    sources, target, test = read(given.data, given.target, sizes[given.kind])
    clock = Clock(given.seconds, test)
    try:
        PEERS[given.peer](sources, target, int(test[1].max()) + 1, given.kind, clock)
    except TimeUp:
        given.out.write_text(json.dumps(clock.result()))


if __name__ == "__main__":
    main()
