"""Records, totals and the summary on their way out. None of this imports Beam."""
