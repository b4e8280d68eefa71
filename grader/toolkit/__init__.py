"""Truth tables, separability and their pictures, for any assignment's tests to import.

Nothing is imported here, so that each user pays only for the modules that it needs.
"""
