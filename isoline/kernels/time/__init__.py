"""What a stream's timestamps say: how far it has got, its rhythm, and which streams are overdue."""
