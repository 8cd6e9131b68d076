"""The settings that decide a run's result, and the run's name, which is a hash of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from benchmark.common.errors import UserError, suggest
from benchmark.common.files import digest, slug
from benchmark.data.ranges import check_range
from benchmark.store.naming import Trial, values_to_hash

# Raise this when a fix changes what training gives, so that old runs are not reused.
TRAINING_VERSION = 1
AVERAGINGS = ("none", "sma", "swad")
_CHOICES = {
    "precision": ("auto", "fastest", "fp32", "bf16"),
    "embedding_precision": ("auto", "fp32", "bf16"),
    "view": ("pooled", "site"),
}
_RELEASED_PROTOCOL = """backbone weights frozen hidden image_size augment steps candidate_every
    first_candidate eval_batch_size stratify precision sma_start swad_measurements"""
_RELEASED_RUN = """protocol weights_key algorithm hparams seed target held_out draw averaging
    source_digest"""


@dataclass
class TrainingProtocol:
    """The settings that all runs of a study share. docs/configuration.md explains each one."""

    backbone: str = "torchvision/resnet50"
    weights: str = "pretrained"
    frozen: bool = False
    hidden: list[int] = field(default_factory=list)
    image_size: int = 224
    augment: bool = True
    steps: int = 5001
    candidate_every: int = 2500
    first_candidate: int = 1
    eval_batch_size: int = 64
    stratify: bool = False
    precision: str = "auto"
    sma_start: float = 0.02
    swad_measurements: int = 50
    class_balanced: bool = False
    tabular: bool = False
    sources: list[str] = field(default_factory=list)  # short names; empty for all
    curve_every: int | None = field(default=None, compare=False)  # It changes no weight.
    pixel_range: list[float] = field(default_factory=list)
    embedding_precision: str = "fp32"
    fold_batch_norm: bool = False
    split_per_run: bool = False
    augment_evaluation: bool = False
    max_cell_size: int | None = None
    view: str = "pooled"  # or `site`, which standardises a table's numbers within each domain
    forwards: bool = False  # The domains are periods, and a run trains on earlier ones alone.

    def candidate_steps(self) -> list[int]:
        """Return the steps at which a candidate is stored, always including the last.

        Step s is the model after s + 1 updates.
        """
        regular = range(0, self.steps, self.candidate_every)
        return sorted({*(step for step in regular if step >= self.first_candidate), self.steps - 1})

    def source_indices(self, domains: Sequence[str], unseen: Sequence[str]) -> list[int]:
        """Return the indices of the domains to train on, when `unseen` are held out."""
        allowed = set(self.sources or domains) - set(unseen)
        known = takewhile(lambda name: not (self.forwards and name in unseen), domains)
        return [index for index, name in enumerate(known) if name in allowed]

    def identity(self, weights_key: str) -> dict[str, Any]:
        """Return the settings that enter a hash, with `weights_key` in place of any path."""
        return {**values_to_hash(self, _RELEASED_PROTOCOL), "weights": weights_key}

    def check(self) -> None:
        """Raise a UserError if a setting is out of range or conflicts with another."""
        counts = ("steps", "candidate_every", "image_size", "eval_batch_size", "swad_measurements")
        for name in (*counts, "curve_every", "max_cell_size"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise UserError(f"{name} must be at least 1, not {value}.")
        if any(width < 1 for width in self.hidden):
            raise UserError(f"hidden must list positive widths, not {self.hidden}.")
        check_range(self.pixel_range)
        if not 0 <= self.sma_start < 1:
            raise UserError("sma_start is a share of the steps, from 0 to below 1.")
        for name, known in _CHOICES.items():
            if (value := getattr(self, name)) not in known:
                raise UserError(f"Unknown {name} '{value}'. {suggest(value, known)}")
        if self.embedding_precision == "bf16" and not self.frozen:
            raise UserError("embedding_precision is for frozen=true. Set precision=bf16 instead.")
        if self.tabular and (self.frozen or self.augment):
            raise UserError("A table needs frozen=false and augment=false.")
        if self.view == "site" and not self.tabular:
            raise UserError("view=site is for a table's numbers. Leave it out for images.")
        if self.augment_evaluation and not self.augment:
            raise UserError("augment_evaluation repeats training's changes, so set augment=true.")
        if self.frozen and self.augment:
            raise UserError("A frozen backbone embeds each image once, so set augment=false.")
        if (self.frozen or self.tabular or self.backbone == "mlp") and not self.hidden:
            raise UserError("The MLP featurizer needs a layer. Set hidden, such as hidden=[128].")


@dataclass
class TuningSettings(TrainingProtocol):
    """A protocol, plus the settings that determine a run's hyperparameters."""

    dataset: str = "digits"
    search: str = "grid"
    hparams: dict[str, Any] = field(default_factory=dict)
    default_hparams: dict[str, Any] = field(default_factory=dict)
    rate_scale: float = 1.0
    schedule_steps: int = 5001


@dataclass(frozen=True, kw_only=True)
class RunConfig(Trial):
    """The settings of one run. It holds no path: `weights_key` stands for a weights file."""

    protocol: TrainingProtocol
    weights_key: str
    source_digest: str = ""  # of a user's own algorithm
    # For a run that only averages weights: each soup's name, and its RUN/CANDIDATE list in order.
    soups: dict[str, list[str]] = field(default_factory=dict, compare=False)
    soup_origin: dict[str, str] = field(default_factory=dict, compare=False)  # extra columns

    def sources(self, domains: Sequence[str]) -> list[int]:
        return self.protocol.source_indices(domains, (self.target, self.held_out))

    @property
    def split_seed(self) -> int:
        """The seed of the split into training and validation samples."""
        return int(digest(self.slot(), 7), 16) if self.protocol.split_per_run else self.seed

    @property
    def training_seed(self) -> int:
        """The seed of training.

        With `split_per_run` it is 0, so that a seed changes only the split, as in the authors'
        code.
        """
        return 0 if self.protocol.split_per_run else self.seed

    def to_dict(self) -> dict[str, Any]:
        protocol = self.protocol.identity(self.weights_key)
        return {**values_to_hash(self, _RELEASED_RUN), "protocol": protocol}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "RunConfig":
        known = {key: stored[key] for key in stored.keys() & cls.__dataclass_fields__.keys()}
        return cls(**{**known, "protocol": TrainingProtocol(**stored["protocol"])})

    def slot(self) -> str:
        """Return the first part of the run's name, which depends only on its settings.

        Ties between candidates are broken by name, so the data must not affect this part.
        """
        settings = {**self.to_dict(), "source_digest": ""}
        words = [slug(self.algorithm.rpartition(".")[2]), slug(self.target), f"s{self.seed}"]
        return "-".join([*words, digest(settings, 10)])

    def name(self, fingerprint: str) -> str:
        """Return the run's name: its slot, and a hash of the data and the code's version."""
        made_from = [
            fingerprint,
            TRAINING_VERSION,
            [self.soups, self.soup_origin] if self.soups else self.source_digest,
        ]
        return f"{self.slot()}-{digest(made_from, 8)}"


@dataclass
class ExecutionSettings:
    """The settings for how a run is carried out. None of them enters the run's name."""

    device: str = "auto"
    threads: int = 1
    compile: bool = False
    keep_snapshots: bool = True
    keep_weights: bool = True
    tensorboard: bool = False
    checkpoint_seconds: float = 300
