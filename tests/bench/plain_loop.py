"""Fine-tuning as DomainBed does it: PIL in DataLoaders, default layout and Adam, two passes."""

import numpy as np
import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader, RandomSampler
from torchvision import transforms

from benchmark.backbones.backbone import IMAGENET_MEAN, IMAGENET_STD
from benchmark.common.machine import usable_cores

_FINISH = [transforms.ToTensor(), transforms.Normalize(IMAGENET_MEAN, IMAGENET_STD)]
PLAIN = transforms.Compose([transforms.Resize((224, 224)), *_FINISH])
AUGMENT = transforms.Compose(
    [
        transforms.RandomResizedCrop(224, scale=(0.7, 1.0)),
        transforms.RandomHorizontalFlip(),
        transforms.ColorJitter(0.3, 0.3, 0.3, 0.3),
        transforms.RandomGrayscale(),
        *_FINISH,
    ]
)


class Files(torch.utils.data.Dataset):
    def __init__(self, dataset, rows, transform):
        self.items = [(dataset.paths[row], dataset.labels[row]) for row in rows]
        self.transform = transform

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        path, label = self.items[index]
        with Image.open(path) as image:
            return self.transform(image.convert("RGB")), label


def make_model(n_classes, pretrained):
    backbone = timm.create_model("resnet50.a1_in1k", pretrained=pretrained, num_classes=0)
    # A ResNet has no dropout, so this only freezes its batch-norm statistics.
    return torch.nn.Sequential(backbone, torch.nn.Linear(2048, n_classes)).eval()


def _loader(files, **options):
    # Workers only where they help: beside a CPU that trains, they would take its cores.
    on_gpu = options.pop("device") != "cpu"
    workers = {"num_workers": max(1, usable_cores() // 3), "multiprocessing_context": "fork"}
    return DataLoader(files, **(workers if on_gpu else {}), **options)


def train(model, dataset, splits, steps, lr, device):
    optimizer = torch.optim.Adam(model.parameters(), lr=lr)
    loaders = []
    for split in splits:
        files = Files(dataset, split.train, AUGMENT)
        sampler = RandomSampler(files, replacement=True, num_samples=32 * steps)
        loaders.append(_loader(files, batch_size=32, sampler=sampler, device=device))
    for batches in zip(*loaders, strict=True):
        x, y = (torch.cat(part).to(device) for part in zip(*batches, strict=True))
        loss = torch.nn.functional.cross_entropy(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()


@torch.no_grad()
def evaluate(model, dataset, device):
    """The accuracy, and the features in the data set's order."""
    loader = _loader(Files(dataset, range(len(dataset)), PLAIN), batch_size=64, device=device)
    hits = sum((model(x.to(device)).argmax(1).cpu() == y).sum().item() for x, y in loader)
    features = np.concatenate([model[0](x.to(device)).cpu().numpy() for x, _ in loader])
    return hits / len(dataset), features
