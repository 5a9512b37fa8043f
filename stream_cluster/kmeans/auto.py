def adjust_count(stream):
    return []
