# @package _global_
# A small MLP on a table's rows, or on embeddings from a file. Suits a CPU.
tabular: true
backbone: mlp
weights: random
hidden: [64]
augment: false
precision: fp32
steps: 501
candidate_every: 125
eval_batch_size: 4096
rate_scale: 10
seeds: [0, 1, 2]
default_hparams: {lr: 1e-3, weight_decay: 1e-3}
grid:
  ERM: {weight_decay: [1e-3, 3e-2]}
  GroupDRO: {}
  Mixup: {}
  CORAL: {}
