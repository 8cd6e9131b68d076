name: PACS
citation: Li, Yang, Song and Hospedales. Deeper, Broader and Artier Domain Generalization. ICCV 2017.
classes: [dog, elephant, giraffe, guitar, horse, house, person]
domains:
  - {name: art_painting, short: A, counts: [379, 255, 285, 184, 201, 295, 449]}
  - {name: cartoon, short: C, counts: [389, 457, 346, 135, 324, 288, 405]}
  - {name: photo, short: P, counts: [189, 202, 182, 186, 199, 280, 432]}
  - {name: sketch, short: S, counts: [772, 740, 753, 608, 816, 80, 160]}
folders: [PACS, kfold]
sources:
  - hugging_face: flwrlabs/pacs
    revision: 394113073258ead631f617d2e13bb377c0715c4b
    files:
      data/train-00000-of-00001.parquet: 4fc041ee92eec6043fe6e2859e8bdd138e5f958bc621afd153879812cbe65ff5
  - {google_drive: 1JFr8f805nMUelQWWmfnJR3y4_SYoN5Pd, checksum: fd5db817f7cdafeef3bfd525aaf9b42e}
