"""River estimators, their feature handling and saved state, and the per-key monitor."""
