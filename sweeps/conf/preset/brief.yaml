# @package _global_
# The paper's network, image size, augmentation and grid, in a run that a CPU can finish.
# Each axis starts at DomainBed's default, so that the first rounds are the usual settings.
defaults:
  - paper
  - _self_
backbone: timm/resnet50.tv_in1k
precision: fastest
steps: 301
candidate_every: 300
eval_batch_size: 8
max_cell_size: 40
algorithms: [ERM, CORAL, IRM, GroupDRO, Mixup]
default_hparams: {batch_size: 3, lr_schedule: cosine}
grid:
  ERM: {lr: [5e-5, 1e-4]}
  GroupDRO: {lr: [5e-5, 1e-4]}
  Mixup: {lr: [5e-5, 1e-4], mixup_alpha: [0.2, 0.1]}
  CORAL: {lr: [5e-5, 1e-4], mmd_gamma: [1, 0.1, 0.01, 10]}
