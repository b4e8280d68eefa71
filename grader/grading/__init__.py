"""From a submission to a result: the one function (`grader`), and the processes that call it."""
