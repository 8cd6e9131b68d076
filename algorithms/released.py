"""Which hyperparameters name a run, so that adding one renames nothing that is stored."""

import inspect
from typing import Any

from algorithms.hyperparameters import Hyperparameters

# Those of the first release, by the module that declares them. Never add to these.
_RELEASED = {
    "andmask": "tau",
    "coral": "mmd_gamma",
    "dann": "lambda_ grad_penalty d_steps_per_g_step lr_d weight_decay_d",
    "eqrm": "eqrm_quantile eqrm_burnin_iters eqrm_lr",
    "fish": "meta_lr",
    "fishr": "lambda_ penalty_anneal_iters ema",
    "groupdro": "groupdro_eta",
    "hyperparameters": "lr weight_decay batch_size resnet_dropout",
    "ib_erm": "ib_lambda ib_penalty_anneal_iters",
    "irm": "irm_lambda irm_penalty_anneal_iters",
    "mixup": "mixup_alpha",
    "mldg": "mldg_beta",
    "mtl": "mtl_ema",
    "rsc": "rsc_f_drop_factor rsc_b_drop_factor",
    "sagnet": "sag_w_adv",
    "sd": "sd_reg",
    "vrex": "vrex_lambda vrex_penalty_anneal_iters",
}


def naming_values(hp: Hyperparameters) -> dict[str, Any]:
    """The released ones, a user's own, and any other that is off its default."""
    always: set[str] = set()
    for ancestor in type(hp).__mro__:
        package, _, module = ancestor.__module__.partition(".")
        own = inspect.get_annotations(ancestor)
        always.update(_RELEASED.get(module, "").split() if package == "algorithms" else own)
    specs, names = hp.specs(), {name.rstrip("_") for name in always}
    values = hp.to_dict()
    return {
        name: value
        for name, value in values.items()
        if name in names or value != values.get(specs[name].follows, specs[name].default)
    }
