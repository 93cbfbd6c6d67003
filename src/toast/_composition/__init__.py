"""Methods that estimate composition, on plain arrays."""
