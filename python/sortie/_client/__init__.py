"""The executor, its futures, and their way to the cluster. Start with `executor`.

What users hold:
    executor     `Executor`, which hands each request to one of the folders below
    future       `Future`
    cancel       `sortie.cancel`, `sortie.kill` and `sortie.stop`
    collect      `sortie.collect`
    errors       the exceptions that sortie itself raises
    html         how an executor looks in a notebook

What an executor is made of. Each entry imports only from the entries below it:
    streams      starts streams, and ends those that nobody will read
    actors/      starts and stops actors
    maps/        turns a `map` into calls
    resume/      gives calls the results of the script's earlier runs
    calls/       turns a call or a command into a task
    options      turns `Executor.options` into task flags
    environment  notices that the script has changed its directory or its variables
    job/         sends tasks to the `sortie bridge` process, and settles their futures
    cluster      checks the arguments that choose a cluster
    parts        the large pieces of a call's pickle, which calls share

`import sortie` must stay quick, so whatever needs cloudpickle is imported on first use.
"""
