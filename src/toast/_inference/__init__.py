"""Methods that test cell-type-specific changes, on plain arrays."""
