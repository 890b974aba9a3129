"""The reservoir, and the scaling of its rows."""
