"""DomainBed's augmentation, applied to whole batches: drawn once, then run on the CPU or a GPU."""
