"""`shiftbed sweep`: train a pool of models, and compare ways to select one."""

import argparse

from benchmark.common.console import say
from benchmark.common.files import user_path
from benchmark.common.machine import keep_freed_memory

_HELP = """\
common settings (--cfg job prints them all; docs/configuration.md explains them):
  dataset=PACS           a card's name, a folder, a manifest or a table (default: the demo);
                         [A,B] sweeps each
  columns.label=NAME     your own names for its columns; also domain, group and path
  data_dir=DIR           where public data sets are, or are downloaded to (default: data)
  out=DIR                where runs go (default: runs)
  preset=NAME            paper, authors, brief, domainbed, tune, probe or small (default: the
                         card's own, else paper with a CUDA GPU and probe without)
  algorithms=[ERM,IRM]   names, or import paths of your own (default: the preset's)
  seeds=[0,1]            a seed sets the split, the first weights and the batches
  targets=[A,S]          the domains to leave out in turn; [none] trains on all
  sources=[A,C]          the only domains to train on; the rest are held out together
  steps=N curve_every=N  a run's length, and the steps between points of its curves
  search=random draws=N  DomainBed's random search in place of the grid
  averaging=swad         weight averaging: none, sma or swad
  soups=true             also average the runs' weights, for each target and seed
  hparams.lr=1e-4        fix a hyperparameter; grid.ERM.lr=[1e-4,5e-5] changes a grid
  backbone=NAME          a timm name, torchvision/NAME, or a Hugging Face OWNER/NAME;
                         [A,B] sweeps each, and pools them
  weights=random         or pretrained, or a file
  metric=auroc           for the table; also balanced_accuracy, f1, worst_group:COLUMN
  class_balanced=true    sample the classes equally
  device=cpu workers=N   default: every GPU, else every core
  launcher=slurm         submit job arrays, and return at once
  budget=3h              start no round of runs that would end after that long
  dry_run=true           print the number of runs, and the time and disk needed, as JSON

The same command again skips finished runs, resumes others and retries failed ones.
`shiftbed status` shows a sweep's progress.
"""


def parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    """Parse `words`, the command line after `shiftbed sweep`."""
    parser.description = (
        "Train a pool of models, leaving one domain out, and compare ways to pick one."
    )
    parser.epilog = _HELP
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    add = parser.add_argument
    add("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides")
    add("-c", "--cfg", choices=["job"], help="print the composed config and stop")
    add("--notes", action="store_true", help="end with the tables' definitions and notes too")
    add("--config-dir", type=user_path, metavar="DIR", help="find your own presets in DIR/preset/")
    return parser.parse_intermixed_args(words)


def run(arguments: argparse.Namespace) -> int:
    """Run the sweeps, or with --cfg only print their configs. Return 1 if any run failed."""
    if arguments.cfg:
        from sweeps.composing import as_yaml, compose_config, overrides_by_study

        # A list of data sets or backbones stands for several studies, each with its own config.
        configs = (
            compose_config(x, arguments.config_dir) for x in overrides_by_study(arguments.overrides)
        )
        print("---\n".join(map(as_yaml, configs)), end="")
        return 0
    from sweeps import planning, running

    keep_freed_memory()  # Large blocks are then reused, not unmapped at every step.
    try:
        sweeps = planning.plan_sweeps(arguments.overrides, arguments.config_dir)
        return 1 if running.run_sweeps(sweeps, notes=arguments.notes) else 0
    except KeyboardInterrupt:
        say("\nStopped. Run the same command to resume.")
        raise
