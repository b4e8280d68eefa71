"""Run a submission's cells in a sandbox, so that an accident costs only its own statement."""
