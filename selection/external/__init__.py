"""Selection for models trained elsewhere: torch modules, feature files and DomainBed sweeps."""
