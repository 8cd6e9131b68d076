"""skl2onnx's `to_onnx`, with converters registered for LightGBM's estimators."""

from lightgbm import LGBMClassifier, LGBMRegressor
from onnxmltools.convert.lightgbm.operator_converters.LightGbm import convert_lightgbm
from skl2onnx import to_onnx, update_registered_converter
from skl2onnx.common import shape_calculator

__all__ = ["to_onnx"]

update_registered_converter(
    LGBMClassifier,
    "LightGbmLGBMClassifier",
    shape_calculator.calculate_linear_classifier_output_shapes,
    convert_lightgbm,
    # These are the options that the converter accepts. "nocl" leaves the class labels out of the
    # graph, and "zipmap" returns each row's probabilities as a dict.
    options={"nocl": [True, False], "zipmap": [True, False]},
)
update_registered_converter(
    LGBMRegressor,
    "LightGbmLGBMRegressor",
    shape_calculator.calculate_linear_regressor_output_shapes,
    convert_lightgbm,
    # "split" would divide the trees among several nodes. None allows any value.
    options={"split": None},
)
