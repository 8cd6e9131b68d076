name: TerraIncognita
citation: Beery, Van Horn and Perona. Recognition in Terra Incognita. ECCV 2018.
classes: [bird, bobcat, cat, coyote, dog, empty, opossum, rabbit, raccoon, squirrel]
domains:
  - {name: location_100, short: L100}
  - {name: location_38, short: L38}
  - {name: location_43, short: L43}
  - {name: location_46, short: L46}
total: 24788
folders: [terra_incognita]
by_hand: >-
  It is a selection from Caltech Camera Traps. Make it with download_terra_incognita in DomainBed's
  scripts/download.py
