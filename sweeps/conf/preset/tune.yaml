# @package _global_
# The paper's experiment at a size that a CPU can finish: a ResNet-18 fine-tuned end to end.
# Each algorithm has the setting of the paper's grid that is nearest to DomainBed's default.
backbone: timm/resnet18.a1_in1k
image_size: 128
precision: fastest
steps: 401
candidate_every: 200
seeds: [0, 1, 2]
default_hparams: {lr: 2e-4, batch_size: 16}
rate_scale: 4
grid:
  ERM: {}
  IRM: {irm_lambda: [10], irm_penalty_anneal_iters: [1000]}
  GroupDRO: {groupdro_eta: [0.01]}
  Mixup: {mixup_alpha: [0.2]}
  CORAL: {mmd_gamma: [1]}
