"""Pictures of computed results. Modules describe a `Plate`; only `drawing` loads matplotlib."""
