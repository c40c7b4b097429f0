"""HTTP: routes, access, the page and telemetry."""
