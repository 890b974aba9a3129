"""How loops are compiled: Numba's settings, fast exponentials and random draws."""
