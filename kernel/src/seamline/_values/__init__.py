"""The immutable values that pass between the kernel, its plugins and its callers."""
