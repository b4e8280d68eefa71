"""The web service: students hand in and see results, and staff mark and release.

One process. Its event loop only moves bytes (`transport`, `gate`), and each page is a plain
function that runs in a thread (`routes` lists them all). An upload is committed to the gradebook
before it is acknowledged. The `queue` is only a view of what the gradebook has no result for,
so it is rebuilt at every start. The `dispatcher` hands its jobs to the `crew` of workers.
"""
