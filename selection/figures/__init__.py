"""Pictures of computed results. Each module describes a `Plate`; only `drawing` loads matplotlib."""
