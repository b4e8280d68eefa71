"""Grade on a Dask distributed cluster.

pool.Cluster ─► crew ─► scheduler ─► on each Dask worker, a station ─► grading.pool.Pool
"""
