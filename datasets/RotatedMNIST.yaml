# Each domain's digits are turned anticlockwise by its number of degrees.
name: RotatedMNIST
citation: >-
  Ghifary, Kleijn, Zhang and Balduzzi. Domain Generalization for Object Recognition with Multi-task
  Autoencoders. ICCV 2015.
builder: rotated_mnist
preset: rotated_mnist
classes: ["0", "1", "2", "3", "4", "5", "6", "7", "8", "9"]
domains:
  - {name: "0", short: "0", parameter: 0, total: 11667}
  - {name: "15", short: "15", parameter: 15, total: 11667}
  - {name: "30", short: "30", parameter: 30, total: 11667}
  - {name: "45", short: "45", parameter: 45, total: 11667}
  - {name: "60", short: "60", parameter: 60, total: 11666}
  - {name: "75", short: "75", parameter: 75, total: 11666}
folders: [MNIST]
sources:
  # torchvision's mirror and checksums.
  - url: https://ossci-datasets.s3.amazonaws.com/mnist/
    files:
      train-images-idx3-ubyte.gz: f68b3c2dcbeaaa9fbdd348bbdeb94873
      train-labels-idx1-ubyte.gz: d53e105ee54ea40749a09fcbcd1e9432
      t10k-images-idx3-ubyte.gz: 9fb629c4189551a2d022fa330f9573f3
      t10k-labels-idx1-ubyte.gz: ec29112dd5afa0611ce80d1b7f02629c
