# @package _global_
# The MLP of Arjovsky et al. (2019) on 14 × 14 digits, with `-90%` held out. Suits a CPU.
backbone: mlp
weights: random
hidden: [390, 390]
image_size: 14
augment: false
precision: fp32
steps: 501
candidate_every: 250
eval_batch_size: 4096
targets: ["-90%"]
seeds: [0, 1, 2]
default_hparams: {lr: 1e-3, batch_size: 256}
grid:
  ERM:
    - {lr: [1e-3, 5e-4], weight_decay: [0, 2.2e-3]}
    # The published recipe: full batches, and 1.1e-3 × the squared norm of the weights.
    - {lr: 4.9e-4, weight_decay: 2.2e-3, batch_size: 0, seeds: [0]}
  IRM:
    - {irm_lambda: [1, 10, 100, 1000, 10000, 100000], irm_penalty_anneal_iters: 1000}
    - lr: 4.9e-4
      weight_decay: 2.2e-3
      batch_size: 0
      irm_lambda: 91257
      irm_penalty_anneal_iters: 1900  # of 5,001 steps, so step 190 here
      seeds: [0]
  GroupDRO: {groupdro_eta: [0.01, 0.1]}
  CORAL: {mmd_gamma: [1, 10]}
