"""From what the user named to a data set."""

from dataclasses import dataclass
from pathlib import Path

from benchmark.data.cards import all_cards, find_card
from benchmark.data.dataset import Dataset, Sample, from_samples
from benchmark.data.digits import coloured_digits
from benchmark.data.mnist import FILE_NAMES, colored_mnist, read_digits
from benchmark.errors import UserError, suggest


@dataclass(frozen=True)
class DataRequest:
    """All that another process needs to open the same data set."""

    dataset: str  # a card's name or a folder
    data_dir: Path
    cache_dir: Path
    skip_unreadable: bool = False


def _scan(root: Path) -> list[Sample]:
    return [
        Sample(path.parent.parent.name, path.parent.name, path.name, str(path))
        for path in root.resolve().glob("*/*/*")
        if path.suffix.lower() in (".jpg", ".jpeg", ".png")
    ]


def open_dataset(request: DataRequest) -> Dataset:
    card = find_card(request.dataset)
    if card is None:
        root = Path(request.dataset)
        if not root.is_dir():
            raise UserError(
                f"'{request.dataset}' is neither a known data set nor a folder. "
                + suggest(request.dataset, all_cards())
            )
        return from_samples(root.resolve().name, _scan(root), request.cache_dir)
    if card.builder == "colored_mnist":
        files = [request.data_dir / "MNIST" / "raw" / f"{name}.gz" for name in FILE_NAMES]
        return colored_mnist(card, *read_digits(files))
    if card.builder:
        return coloured_digits(card)
    for folder in card.folders:
        if samples := _scan(request.data_dir / folder):
            names = [domain.name for domain in card.domains]
            shorts = [domain.short for domain in card.domains]
            return from_samples(card.name, samples, request.cache_dir, names, shorts)
    raise UserError(
        f"{card.name} is not in {request.data_dir}. Put it there as "
        f"{card.folders[0]}/DOMAIN/CLASS/IMAGE, or set data_dir."
    )
