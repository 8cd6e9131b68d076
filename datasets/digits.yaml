# The demo. A digit's colour names its class in a share of each domain, and is random otherwise.
name: digits
citation: Alpaydin and Kaynak. Optical Recognition of Handwritten Digits. UCI, 1998.
builder: digits
preset: digits
classes: ["0", "1", "2", "3", "4", "5", "6", "7", "8", "9"]
domains:
  - {name: strong, short: S, parameter: 0.9}
  - {name: medium, short: M, parameter: 0.7}
  - {name: weak, short: W, parameter: 0.5}
  - {name: unrelated, short: U, parameter: 0.0}
