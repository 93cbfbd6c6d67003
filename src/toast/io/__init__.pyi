from ._read import read, read_reference

__all__ = ["read", "read_reference"]
