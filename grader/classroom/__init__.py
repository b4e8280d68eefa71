"""A whole class at once: a run from download to pages, and the grades' way back to the LMS."""
