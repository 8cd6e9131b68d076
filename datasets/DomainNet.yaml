name: DomainNet
citation: >-
  Peng, Bai, Xia, Huang, Saenko and Wang. Moment Matching for Multi-Source Domain Adaptation.
  ICCV 2019.
n_classes: 345
domains:
  - {name: clipart, short: clip}
  - {name: infograph, short: info}
  - {name: painting, short: paint}
  - {name: quickdraw, short: quick}
  - {name: real, short: real}
  - {name: sketch, short: sketch}
total: 586575
folders: [domain_net]
by_hand: >-
  Published tables leave out a list of duplicates. Make it with download_domain_net in DomainBed's
  scripts/download.py
