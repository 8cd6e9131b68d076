# @package _global_
# A small CNN on 28 × 28 digits, at DomainBed's rate and batch size. Suits a CPU.
backbone: cnn
weights: random
image_size: 28
augment: false
precision: fp32
steps: 501
candidate_every: 250
eval_batch_size: 256
seeds: [0]
default_hparams: {lr: 1e-3, batch_size: 64}
grid:
  ERM: {lr: [1e-3, 3e-3]}
  GroupDRO: {groupdro_eta: [0.01]}
  CORAL: {mmd_gamma: [1]}
