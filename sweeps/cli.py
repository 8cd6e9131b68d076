"""The command line of `python -m sweeps`."""

import argparse
import shlex
import signal
import sys
from collections.abc import Sequence

from benchmark.store.paths import user_path

_HELP = """\
common settings (--cfg job prints them all; docs/configuration.md explains them):
  dataset=PACS           a card's name, a folder or a manifest (default: the demo)
  data_dir=DIR           where public data sets are, or are downloaded to (default: data)
  out=DIR                where runs go (default: runs)
  preset=NAME            paper, domainbed, probe or small (default: the card's own,
                         else paper with a GPU and probe without)
  algorithms=[ERM,IRM]   names, or import paths of your own (default: the preset's)
  seeds=[0,1]            a seed sets the split, the first weights and the batches
  targets=[A,S]          the domains to leave out in turn; [none] trains on all
  search=random draws=N  DomainBed's random search in place of the grid
  averaging=swad         weight averaging: none, sma or swad
  hparams.lr=1e-4        fix a hyperparameter; grid.ERM.lr=[1e-4,5e-5] changes a grid
  backbone=NAME          a timm name, torchvision/NAME, or a Hugging Face OWNER/NAME
  device=cpu workers=N   default: every GPU, else every core
  launcher=slurm         submit job arrays, and return at once
  dry_run=true           print the number of runs and the disk needed, as JSON

The same command again skips finished runs, resumes others and retries failed ones.
`python -m sweeps.status` shows how far a sweep is.
"""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m sweeps",
        description="Train a pool of models, leaving one domain out, and compare ways to pick one.",
        epilog=_HELP,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides")
    parser.add_argument("-c", "--cfg", choices=["job"], help="print the composed config and stop")
    parser.add_argument(
        "--config-dir", type=user_path, metavar="DIR", help="find your own presets in DIR/preset/"
    )
    return parser


def _sweep(arguments: argparse.Namespace, command: str) -> int:
    from sweeps.composing import as_yaml, changes_from_preset, compose_config

    config = compose_config(arguments.overrides, arguments.config_dir)
    if arguments.cfg:
        print(as_yaml(config), end="")
        return 0
    from algorithms import AlgorithmError
    from benchmark.errors import UserError
    from sweeps.planning import plan_sweep
    from sweeps.running import run_sweep

    try:
        sweep = plan_sweep(config, changes_from_preset(config, arguments.config_dir), command)
    except AlgorithmError as error:
        raise UserError(str(error)) from None
    return run_sweep(sweep)


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    arguments = _parser().parse_intermixed_args(argv)
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        from benchmark.errors import UserError
        from benchmark.store.files import StoreError
        from selection.errors import SelectionError

        try:
            return _sweep(arguments, shlex.join(["python", "-m", "sweeps", *argv]))
        except (UserError, StoreError, SelectionError) as error:
            message = str(error)
        except OSError as error:
            message = f"{error}. Check the path, its permissions and the free space, and run again."
        print(f"error: {message}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("\nStopped. The same command goes on from here.", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, previous)
