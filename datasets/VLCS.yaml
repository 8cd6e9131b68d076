name: VLCS
citation: Fang, Xu and Rockmore. Unbiased Metric Learning. ICCV 2013.
classes: [bird, car, chair, dog, person]
domains:
  - {name: Caltech101, short: C, counts: [237, 123, 118, 67, 870]}
  - {name: LabelMe, short: L, counts: [80, 1209, 88, 42, 1237]}
  - {name: SUN09, short: S, counts: [20, 932, 1036, 30, 1264]}
  - {name: VOC2007, short: V, counts: [330, 699, 428, 420, 1499]}
folders: [VLCS]
