"""What all learning rules share: a featurizer, a linear head, optimisers and their schedule."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from torch import Tensor, nn
from torch.optim import Optimizer

from algorithms import hyperparameters
from algorithms.common import AlgorithmError
from algorithms.gradients import gradients, parameters_of
from algorithms.optimising import OPTIMIZERS, make_optimizer, rate_share, steered, with_own_rate

Terms = dict[str, Tensor]
Loss = tuple[Tensor, Terms]


@dataclass(frozen=True)
class Task:
    input_shape: tuple[int, ...]  # (channels, height, width) or (embedding width,)
    n_features: int
    n_classes: int
    n_domains: int
    n_steps: int = 5001  # the run's length


@dataclass(frozen=True)
class Switch:
    """At `step` a penalty's weight changes, and the optimisers start afresh."""

    step: int
    before: float = 0.0
    after: float = 0.0

    def weight(self, step: int) -> float:
        return self.before if step < self.step else self.after


def risks(logits: Tensor, y: Tensor) -> Tensor:
    """Each domain's mean loss, from logits [domain, batch, class].

    That is the cross-entropy; or, for labels that are floats, the squared error of one output.
    """
    if y.is_floating_point():
        return (logits[..., 0] - y).square().mean(1)
    losses = nn.functional.cross_entropy(logits.flatten(0, 1), y.flatten(), reduction="none")
    return losses.view(y.shape).mean(1)


def risk(logits: Tensor, y: Tensor) -> Tensor:
    """The mean loss over all domains."""
    if y.is_floating_point():
        return nn.functional.mse_loss(logits.flatten(), y.flatten())
    return nn.functional.cross_entropy(logits.flatten(0, -2), y.flatten())


class Algorithm(nn.Module):
    """A learning rule. Most override `loss` alone.

    Training batches are [domain, batch, ...]; `features` and `predict` take [batch, ...].
    Keep state in buffers and draw from torch's global generator, and a run resumes exactly.
    """

    class Hyperparameters(hyperparameters.Hyperparameters):
        """Subclass it, under the same name, to add your own."""

    hp: Any
    needs_feature_maps: ClassVar[bool] = False
    does_regression: ClassVar[bool] = False  # for a user's own to declare
    # Attributes that prediction never reads. A checkpoint keeps them, and a candidate doesn't.
    training_only: ClassVar[tuple[str, ...]] = ()
    # Raise it when one of ours changes its rule, so that stored runs are not taken for the new.
    revision: ClassVar[int] = 1

    def __init__(self, featurizer: nn.Module, task: Task, hp: Any = None) -> None:
        super().__init__()
        self.featurizer = featurizer
        self.task = task
        self.hp = hp or self.Hyperparameters()
        self.head = nn.Linear(task.n_features, task.n_classes)

    @property
    def switch(self) -> Switch | None:
        return None

    def loss(self, x: Tensor, y: Tensor, step: int) -> Loss:
        """The total to minimise, and named terms for the log."""
        raise NotImplementedError(f"{type(self).__name__} must override loss or update.")

    def update(self, x: Tensor, y: Tensor, step: int) -> Terms:
        if self.switch and step == self.switch.step:
            self.restart_optimizers()
        total, terms = self.loss(x, y, step)
        self.descend(total, *self.optimizers)
        return {"loss": total, **terms}

    def scheduled_update(self, x: Tensor, y: Tensor, step: int) -> Terms:
        """`update`, with the schedule and the clipping laid on every optimiser that it steps."""
        common = self._common
        chosen = OPTIMIZERS[common.optimizer]
        if common.optimizer != "adam" and not any(isinstance(x, chosen) for x in self.optimizers):
            raise AlgorithmError(
                f"{type(self).__name__} builds its optimisers itself, so optimizer="
                f"{common.optimizer} would do nothing. Build them with self.adam(parameters)."
            )
        if step < common.probe_steps:
            total = risk(self.predict(x.flatten(0, 1)), y)
            self.descend(total, *self._probing)
            return {"loss": total}
        step, n_steps = step - common.probe_steps, self.task.n_steps - common.probe_steps
        share = rate_share(common.lr_schedule, common.lr_warmup, step, n_steps)
        with steered(share, common.grad_clip):
            return self.update(x, y, step)

    @cached_property
    def _probing(self) -> list[Optimizer]:
        """The same under every rule and rate, so that a seed's runs fine-tune from one head."""
        if not self._common.probe_steps:
            return []
        if not self.head.weight.requires_grad:
            raise AlgorithmError(f"{type(self).__name__} fits its head itself. Set probe_steps=0.")
        return [make_optimizer("adam", self.head.parameters(), 0, {"lr": self._common.probe_lr})]

    @cached_property
    def _common(self) -> hyperparameters.Hyperparameters:
        return hyperparameters.common_settings(self.hp)

    def make_optimizers(self) -> list[Optimizer]:
        return [self.adam(self.parameters())]

    def features(self, x: Tensor) -> Tensor:
        return self.featurizer(x)

    def classify(self, features: Tensor) -> Tensor:
        return self.head(features)

    def predict(self, x: Tensor) -> Tensor:
        return self.classify(self.features(x))

    def features_and_logits(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Both from one pass, unless `predict` has been given a way of its own."""
        features = self.features(x)
        has_own_way = type(self).predict is not Algorithm.predict
        return features, self.predict(x) if has_own_way else self.classify(features)

    def domain_features(self, x: Tensor) -> Tensor:
        """[domain, batch, ...] to [domain, batch, feature], in one pass."""
        return self.features(x.flatten(0, 1)).unflatten(0, x.shape[:2])

    def domain_logits(self, x: Tensor) -> Tensor:
        return self.classify(self.domain_features(x))

    def adam(self, parameters: Iterable[Any], **changes: Any) -> Optimizer:
        """Adam, unless the hyperparameter `optimizer` names another."""
        settings = {"lr": self.hp.lr, "weight_decay": self.hp.weight_decay, **changes}
        common = self._common
        if common.head_lr:
            parameters = with_own_rate(parameters, self.head.parameters(), common.head_lr)
        return make_optimizer(common.optimizer, parameters, common.sgd_momentum, settings)

    @cached_property
    def optimizers(self) -> list[Optimizer]:
        # Made at first use, when the parameters are on their device.
        return self.make_optimizers()

    def restart_optimizers(self) -> None:
        self.optimizers = self.make_optimizers()

    @staticmethod
    def descend(total: Tensor, *optimizers: Optimizer) -> None:
        """One step on `total`, for these optimisers' parameters alone."""
        gradients(total, parameters_of(*optimizers))
        for optimizer in optimizers:
            optimizer.step()

    def candidate_state(self) -> dict[str, Tensor]:
        """What prediction needs."""
        return {
            name: value
            for name, value in self.state_dict().items()
            if isinstance(value, Tensor) and name.partition(".")[0] not in self.training_only
        }

    def training_state(self) -> dict[str, Any]:
        optimizers = [optimizer.state_dict() for optimizer in (*self.optimizers, *self._probing)]
        return {"model": self.state_dict(), "optimizers": optimizers}

    def load_training_state(self, state: dict[str, Any]) -> None:
        self.load_state_dict(state["model"])
        own = (*self.optimizers, *self._probing)
        for optimizer, saved in zip(own, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)
