# @package _global_
# The protocol of Ye et al. (2021): a ResNet-50 fine-tuned end to end. Needs a GPU.
backbone: torchvision/resnet50
image_size: 224
steps: 5001
candidate_every: 2500
threads: 4
seeds: [0, 1, 2, 3, 4]
grid:
  ERM: {lr: [1e-4, 5e-5]}
  IRM: {lr: [1e-4], irm_lambda: [1, 10], irm_penalty_anneal_iters: [1000]}
  GroupDRO: {lr: [1e-4, 5e-5], groupdro_eta: [0.01, 0.1]}
  Mixup: {lr: [1e-4, 5e-5], mixup_alpha: [0.1, 0.2]}
  CORAL: {lr: [1e-4, 5e-5], mmd_gamma: [0.01, 0.1, 1, 10]}
