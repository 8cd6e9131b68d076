# @package _global_
# DomainBed's random search (Gulrajani and Lopez-Paz 2021) on the paper's network. Needs a GPU.
defaults:
  - paper
  - _self_
search: random
draws: 20
seeds: [0, 1, 2]
candidate_every: 300
first_candidate: 0
reported_split: train
