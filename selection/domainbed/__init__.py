"""DomainBed's sweep folders, read as they are into candidate tables."""

from selection.domainbed.records import RESULTS_NAME
from selection.domainbed.tables import read_sweep

__all__ = ["RESULTS_NAME", "read_sweep"]
