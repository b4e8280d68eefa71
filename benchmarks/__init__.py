"""Measure Grader: beside its peers, as users wait for it, and as a class grows."""
