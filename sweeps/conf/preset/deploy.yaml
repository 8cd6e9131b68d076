# @package _global_
# The small pool of `shiftbed deploy`: probes of four algorithms. Suits a CPU.
backbone: facebook/dinov2-small
image_size: 224
frozen: true
augment: false
hidden: [128]
precision: fastest
steps: 501
candidate_every: 250
eval_batch_size: 256
threads: 1
rate_scale: 10
seeds: [0, 1, 2]
default_hparams: {lr: 1e-3}
algorithms: [ERM, GroupDRO, Mixup, CORAL]
