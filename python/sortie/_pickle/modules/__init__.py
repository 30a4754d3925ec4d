"""Finds what the script has done to its modules, which a runner's own import would not repeat.

Start with `state`, which gathers all of it. _node/modules.py is the other end.

In the user's own modules:
    user_modules    finds the values that the script may have changed
    run_once        finds the statements that a runner must not run again
    import_context  picks the directory and variables that a runner's import must find

In libraries:
    setters         finds the calls by which the script has configured a library
    plugins         finds the modules that the script imports only for their effect

For one value:
    changes         follows the value from one submit to the next
    partial         sends what can be sent of a value that cannot be pickled as a whole
    companions      finds the members that must stay with the unsent part
    effects         finds the lines of the script that change the unsent part
"""
