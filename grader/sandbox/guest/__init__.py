"""The code that runs inside the sandbox, beside the student's. It knows nothing of grades."""
