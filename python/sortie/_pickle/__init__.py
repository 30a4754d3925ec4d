"""Pickles calls so that each call sees what it would if the script had forked at its submit.

Start with `functions`. Each entry imports only from the entries below it:
    travelling        picks the modules to send to nodes that do not see the script's files
    digest/           hashes a call, so that another run of the script can recognize it
    functions         pickles a call's function, and does so again only after a change
    modules/          finds what the script has done to its modules since their import
    script/           pickles the script's functions and classes, with the variables that they use
    pickled_function  a function that is ready to be sent
    repeated_draws    warns of a random generator that many calls get in the same state
    watch             notices that a value has changed
    source/           reads from source code what that code may change
    owners            finds the module to which an object belongs
    import_log        notes what each of the user's modules found when it was imported

This package knows nothing of jobs or of the bridge. `_node` is its other end.
"""
