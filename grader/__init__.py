"""A fast, sandboxed autograder for Python courses. docs/contributing.md has the map."""
