# @package _global_
# The paper's protocol, with what the authors' code does besides. Needs a GPU.
defaults:
  - paper
  - _self_
fold_batch_norm: true
split_per_run: true
augment_evaluation: true
precision: fp32
