"""Where student code runs.

    worker (trusted) ── control socket ── warm process
        │                                     │ fork, once for each run
        └─────────── channel ──────────── sandbox

The worker starts one warm process (`process`, `warm`), which imports what is slow to import and
never sees a test or a submission. It forks a sandbox, which locks itself in (`confinement`) and
only then reads from the channel. The worker times it and measures its folder (`meter`). When the
worker says so, or dies, the warm process kills the sandbox and empties the folder.

`guest` is the code that runs inside. Nothing that it sends is trusted: `channel` bounds the bytes,
and `values` turns them into plain data.
"""
