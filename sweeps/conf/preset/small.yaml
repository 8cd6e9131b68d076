# @package _global_
# A ResNet-18 fine-tuned end to end at a low resolution, which a CPU can finish.
backbone: timm/resnet18.a1_in1k
image_size: 64
steps: 201
candidate_every: 100
seeds: [0]
default_hparams: {batch_size: 16}
rate_scale: 2
algorithms: [ERM, CORAL]
