"""Calibrating a model's outputs on its held-out predictions, with one class for each label type.

A deploy fits a calibrator after the model. `predict` and the card then use it for probabilities
and prediction sets (the classes that are likely to include the true one), or for intervals around a
number.
"""

from typing import Any

from benchmark.common.label_types import LabelType
from sweeps.deploy.calibrators.base import Calibrator
from sweeps.deploy.calibrators.classes import ClassCalibrator
from sweeps.deploy.calibrators.numbers import NumberCalibrator


def calibrator_for(label_type: LabelType, parameters: dict[str, Any] | None = None) -> Calibrator:
    """Return the calibrator for a label type. Without stored parameters, it is not fitted.

    `parameters` are what a fitted calibrator stored under "calibration" in the training record.
    """
    calibrator_class = ClassCalibrator if label_type.has_classes else NumberCalibrator
    return calibrator_class(label_type, parameters or {})
