# @package _global_
# The probe with every algorithm that it can run, at its defaults, and ERM averaged both ways too.
# MixStyle and MIRO need feature maps. Suits a CPU.
# It repeats the probe's settings, because inheriting them would bring the probe's grid along.
backbone: timm/resnet50.a1_in1k
image_size: 224
frozen: true
augment: false
hidden: [128]
precision: fp32
steps: 501
candidate_every: 250
eval_batch_size: 256
threads: 1
rate_scale: 10
seeds: [0, 1, 2]
algorithms: [ERM, IRM, GroupDRO, Mixup, CORAL, MMD, VREx, MLDG, DANN, CDANN,
             MTL, SagNet, ARM, RSC, SD, IB_ERM, ANDMask, Fish, Fishr, EQRM,
             ERMPlusPlus, SANDMask, IGA, SelfReg, TRM, IB_IRM, CAD, CondCAD, Transfer,
             CausIRL_CORAL, CausIRL_MMD, RDM, ADRMX, URM, SAM]
grid:
  ERM: {averaging: [none, sma, swad]}
