"""Finding built-in algorithms by name, and users' algorithms by import path.

An *algorithm* is a training objective for a network. `ESTIMATORS` has the functions that build the
built-in scikit-learn models, which a sweep accepts in its place.
"""

import importlib.util
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from algorithms.adrmx import ADRMX
from algorithms.andmask import ANDMask
from algorithms.arm import ARM
from algorithms.base import Algorithm
from algorithms.cad import CAD
from algorithms.causirl_coral import CausIRL_CORAL
from algorithms.causirl_mmd import CausIRL_MMD
from algorithms.cdann import CDANN
from algorithms.common import AlgorithmError
from algorithms.condcad import CondCAD
from algorithms.coral import CORAL
from algorithms.dann import DANN
from algorithms.eqrm import EQRM
from algorithms.erm import ERM
from algorithms.erm_plus_plus import ERMPlusPlus
from algorithms.estimators import ESTIMATORS
from algorithms.fish import Fish
from algorithms.fishr import Fishr
from algorithms.groupdro import GroupDRO
from algorithms.ib_erm import IB_ERM
from algorithms.ib_irm import IB_IRM
from algorithms.iga import IGA
from algorithms.irm import IRM
from algorithms.miro import MIRO
from algorithms.mixstyle import MixStyle
from algorithms.mixup import Mixup
from algorithms.mldg import MLDG
from algorithms.mmd import MMD
from algorithms.mtl import MTL
from algorithms.rdm import RDM
from algorithms.rsc import RSC
from algorithms.sagnet import SagNet
from algorithms.sam import SAM
from algorithms.sandmask import SANDMask
from algorithms.sd import SD
from algorithms.selfreg import SelfReg
from algorithms.transfer import Transfer
from algorithms.trm import TRM
from algorithms.urm import URM
from algorithms.vrex import VREx

ALGORITHMS: dict[str, type[Algorithm]] = {
    algorithm.__name__: algorithm
    for algorithm in (
        ERM,
        IRM,
        GroupDRO,
        Mixup,
        CORAL,
        MMD,
        VREx,
        MLDG,
        DANN,
        CDANN,
        MTL,
        SagNet,
        ARM,
        RSC,
        SD,
        IB_ERM,
        ANDMask,
        Fish,
        Fishr,
        EQRM,
        ERMPlusPlus,
        SANDMask,
        IGA,
        SelfReg,
        TRM,
        IB_IRM,
        CAD,
        CondCAD,
        Transfer,
        CausIRL_CORAL,
        CausIRL_MMD,
        RDM,
        ADRMX,
        URM,
        MixStyle,
        SAM,
        MIRO,
    )
}


def canonical_name(name: str) -> str:
    """Return a built-in name in its proper letter case, or an import path with ':' as '.'."""
    if "." in name or ":" in name:
        return name.replace(":", ".")
    for known in (*ALGORITHMS, *ESTIMATORS):
        if known.lower() == name.lower().replace("++", "plusplus"):
            return known
    raise AlgorithmError(
        f"Unknown algorithm '{name}'. Choose from {', '.join([*ALGORITHMS, *ESTIMATORS])}, or give "
        "your own by its import path, such as my_package.rules.MyRule."
    )


def find_algorithm(name: str) -> type[Algorithm]:
    """Return the `Algorithm` subclass with this name or import path."""
    algorithm = find_object(name)
    if not is_algorithm(algorithm):
        raise AlgorithmError(f"'{name}' must be a subclass of algorithms.Algorithm.")
    return algorithm


def is_algorithm(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, Algorithm)


def supports_regression(algorithm: type[Algorithm]) -> bool:
    """Return whether the algorithm supports regression.

    The built-in ones are listed here and do not set `does_regression`, because subclasses would
    inherit it, and most subclasses of ERM and CORAL add terms that need classes.
    """
    is_built_in = algorithm in ALGORITHMS.values()
    return algorithm in (ERM, IRM, GroupDRO, Mixup, CORAL, MMD, VREx) or (
        not is_built_in and algorithm.does_regression
    )


def find_object(name: str) -> Any:
    """Return the algorithm class or estimator function with this name or import path."""
    name = canonical_name(name)
    if algorithm := ALGORITHMS.get(name) or ESTIMATORS.get(name):
        return algorithm
    try:
        module, _, attribute = name.rpartition(".")
        return getattr(_import_user_module(module), attribute)
    except Exception as error:  # The user's module can raise anything.
        raise AlgorithmError(
            f"The algorithm '{name}' can't be imported ({type(error).__name__}: {error}). Check "
            "the path, and put its module in the working folder or on PYTHONPATH."
        ) from None


def _import_user_module(name: str) -> ModuleType:
    """Import a user's module, preferring a file in the working folder to a package of that name.

    A user's `algorithms.py` is therefore found, although this package has the same name.
    """
    file = Path(f"{name}.py").absolute()
    installed = importlib.util.find_spec(name)
    if not file.is_file() or (installed and installed.origin == str(file)):
        return importlib.import_module(name)
    # The module is registered under a name that can't clash with an installed package's.
    if (alias := f"{name} in {file.parent}") not in sys.modules:
        loader = SourceFileLoader(alias, str(file))
        module = importlib.util.module_from_spec(ModuleSpec(alias, loader, origin=str(file)))
        module.__file__ = str(file)
        sys.modules[alias] = module
        try:
            loader.exec_module(module)
        except BaseException:
            del sys.modules[alias]
            raise
    return sys.modules[alias]
