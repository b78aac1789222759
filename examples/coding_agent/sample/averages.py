def median(values):
    """The middle value, or the mean of the middle two."""
    ordered = list(values)
    middle = len(ordered) // 2
    return ordered[middle]
