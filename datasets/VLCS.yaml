name: VLCS
citation: Fang, Xu and Rockmore. Unbiased Metric Learning. ICCV 2013.
classes: [bird, car, chair, dog, person]
domains:
  - {name: Caltech101, short: C, counts: [237, 123, 118, 67, 870], spellings: [CALTECH]}
  - {name: LabelMe, short: L, counts: [80, 1209, 88, 42, 1237]}
  - {name: SUN09, short: S, counts: [20, 932, 1036, 30, 1264], spellings: [SUN]}
  - {name: VOC2007, short: V, counts: [330, 699, 428, 420, 1499], spellings: [PASCAL]}
folders: [VLCS]
sources:
  # A third party's copy of DomainBed's archive. No checksum is known, so only the counts vouch for it.
  - {hugging_face: PTeterwak/DomainBed_OOP, files: {all/VLCS.tar.gz: ""}}
  - {google_drive: 1skwblH1_okBwxWxmRsp9_qi15hyPpxg8, checksum: 8870171eba660927d9668f4e515928e4}
  # Dassl's copy, also without a checksum.
  - {google_drive: 1r0WL5DDqKfSPp9E3tRENwHaXNs1olLZd}
