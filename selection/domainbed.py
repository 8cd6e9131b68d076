"""The released path of the reader of DomainBed's sweeps."""

from selection.external.domainbed.records import RESULTS_NAME
from selection.external.domainbed.tables import read_sweep

__all__ = ["RESULTS_NAME", "read_sweep"]
