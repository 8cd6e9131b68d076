"""Reading DomainBed's sweep folders into candidate tables."""
