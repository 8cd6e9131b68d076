# @package _global_
# A small MLP on a frozen backbone's embeddings, in the paper grid's shape. Suits a CPU.
defaults:
  - paper
  - _self_
backbone: timm/resnet50.a1_in1k
frozen: true
augment: false
hidden: [128]
precision: fp32
steps: 501
candidate_every: 250
eval_batch_size: 256
threads: 1
rate_scale: 10
grid:
  ERM: {lr: [1e-3, 5e-4]}
  IRM: {lr: [1e-3]}
  GroupDRO: {lr: [1e-3, 5e-4]}
  Mixup: {lr: [1e-3, 5e-4]}
  CORAL: {lr: [1e-3, 5e-4]}
