"""What runs on a node. It travels with each job, so nodes need not have sortie installed.

The script imports these modules as `sortie._node`, and a runner as `_sortie`. A new module must be
listed in _client/calls/program.py. Saved results name the functions that rebuild objects, in
`pickling`, `reducers`, `classes`, `arrays`, `c_libraries` and `errors`, so those keep their names.

The process, in the order in which to read it:
    bootstrap    imports the other modules from what the script sent
    runner       forks runners, and exchanges calls and results with the worker
    payload      unpickles and runs one call
    chunks       runs several items of a `map`
    results      pickles a call's value
    result_files writes a large value where the worker has made room
    hand_over    keeps a value in the runner for the next call
    other_files  notices changed files while a lost value is made again
    errors       pickles a call's exception
    exceptions   the exceptions that sortie raises in calls too
    logs         sends log records and warnings to the script
    preload      lets MPI ranks be forked from a parent that has imported NumPy
    stacks       answers `sortie stacks`
    scratch      the runner's folder on the node
    actors/      an actor, and the calls of its methods
    handles      what actors and streams have in common
    streams/     runs a stream's generator, and reads its values

Reaching other tasks, for both ends:
    sockets      listens in a call, and connects to a task
    channel      the messages on such a connection

Making the runner look like a fork of the script:
    script       the script's globals, functions and classes
    modules      what the script has changed in its modules
    settings     the settings of Python and of libraries
    user_code    imports one of the user's modules as the script did
    travelled    finds the user's modules on a node that does not see the script's files
    packages     those modules as they travel, and how they compare with a node's own copy
    module_folder  the runner's copy of those modules
    imports      hooks into imports
    in_place     gives an object the content of its copy

Pickling, for both ends:
    pickling     the pickler and the unpickler
    large        the layout of large pickles
    memory       maps large buffers, or reads them into huge pages
    reducers     objects that cloudpickle refuses, or would change
    classes, arrays, c_libraries  reducers for classes, for arrays and tensors, and for ctypes

`apps` holds what the Parsl and Globus Compute adapters run on a node.
"""
