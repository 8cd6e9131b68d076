# The label is "digit < 5", flipped a quarter of the time. The colour is that label, flipped
# with the domain's probability.
name: ColoredMNIST
citation: Arjovsky, Bottou, Gulrajani and Lopez-Paz. Invariant Risk Minimization. 2019.
builder: colored_mnist
preset: colored_mnist
classes: [5 to 9, 0 to 4]
domains:
  - {name: "+90%", short: "+90%", parameter: 0.1}
  - {name: "+80%", short: "+80%", parameter: 0.2}
  - {name: "-90%", short: "-90%", parameter: 0.9}
folders: [MNIST]
