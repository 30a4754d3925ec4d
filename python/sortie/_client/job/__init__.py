"""One job on a cluster, as the script sees it through the bridge. Start with `job`.

The way out:
    intake        accepts tasks until the job is closed
    backpressure  makes the script wait when the server is behind
    outbox        numbers tasks, and sends them in batches
    drops         notices which futures the script has dropped

The way back:
    results       reads the frames of results
    outcomes      turns each result into the value or the exception of a future
    held          fetches the values that finished futures have left on the cluster
    logs          hands the log records of calls to the script's own handlers

Underneath:
    connection    sends requests and receives their replies
    bridge        the `sortie bridge` child process and its frames
    binary        finds the sortie program
    interrupts    notices Ctrl-C
    slow_files    warns when a file in the cluster's directory holds up the script
"""
