"""DomainBed's sweep folders, read as they are into candidate tables."""
