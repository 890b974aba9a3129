"""A bounded outline of each key's events, which reports are drawn from."""
