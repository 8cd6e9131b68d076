# The label is "digit < 5", flipped a quarter of the time. The colour is that label, flipped
# with the domain's probability.
name: ColoredMNIST
citation: Arjovsky, Bottou, Gulrajani and Lopez-Paz. Invariant Risk Minimization. 2019.
builder: colored_mnist
preset: colored_mnist
classes: [5 to 9, 0 to 4]
domains:
  - {name: "+90%", short: "+90%", parameter: 0.1, total: 23334}
  - {name: "+80%", short: "+80%", parameter: 0.2, total: 23333}
  - {name: "-90%", short: "-90%", parameter: 0.9, total: 23333}
folders: [MNIST]
sources:
  # torchvision's mirror and checksums.
  - url: https://ossci-datasets.s3.amazonaws.com/mnist/
    files:
      train-images-idx3-ubyte.gz: f68b3c2dcbeaaa9fbdd348bbdeb94873
      train-labels-idx1-ubyte.gz: d53e105ee54ea40749a09fcbcd1e9432
      t10k-images-idx3-ubyte.gz: 9fb629c4189551a2d022fa330f9573f3
      t10k-labels-idx1-ubyte.gz: ec29112dd5afa0611ce80d1b7f02629c
