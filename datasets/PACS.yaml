name: PACS
citation: Li, Yang, Song and Hospedales. Deeper, Broader and Artier Domain Generalization. ICCV 2017.
classes: [dog, elephant, giraffe, guitar, horse, house, person]
domains:
  - {name: art_painting, short: A, counts: [379, 255, 285, 184, 201, 295, 449]}
  - {name: cartoon, short: C, counts: [389, 457, 346, 135, 324, 288, 405]}
  - {name: photo, short: P, counts: [189, 202, 182, 186, 199, 280, 432]}
  - {name: sketch, short: S, counts: [772, 740, 753, 608, 816, 80, 160]}
folders: [PACS]
