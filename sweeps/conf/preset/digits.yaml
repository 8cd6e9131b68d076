# @package _global_
# The demo's: a small MLP on 8 × 8 digits.
backbone: mlp
weights: random
hidden: [64, 32]
image_size: 8
augment: false
precision: fp32
steps: 201
candidate_every: 100
eval_batch_size: 256
rate_scale: 100
seeds: [0, 1, 2]
grid:
  ERM: {lr: [1e-2, 5e-3]}
  IRM: {lr: [1e-2], irm_lambda: [1, 10], irm_penalty_anneal_iters: [1000]}
  GroupDRO: {lr: [1e-2], groupdro_eta: [0.01, 0.1]}
  Mixup: {lr: [1e-2], mixup_alpha: [0.1, 0.2]}
  CORAL: {lr: [1e-2], mmd_gamma: [0.1, 1]}
