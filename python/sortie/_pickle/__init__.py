"""Pickles calls so that each sees what it would if the script had forked at its submit.

A call:
    pickler         its arguments, and the futures among them
    functions       its callable, which is pickled again only after a change
    repeats         warns of a random generator that many calls get

The script's functions and classes:
    bundles         each with its variables, for as long as those stay the same
    bundle_pickler  makes the pickle of one
    variables       globals and class attributes, and their versions
    names           finds the names that a function uses

What the script has done to its modules:
    state           gathers all of it
    changes         follows one value in a module
    user_modules    finds such values in the user's own modules
    in_part         sends what can be sent of one that cannot be pickled
    companions      finds the members that must stay with the rest of it
    effects         finds the lines that change the rest of it
    edits           tells which code the script has of a module that was edited
    surroundings    picks what a runner's import must find as the script's did
    once            finds the statements there that a runner must not run again
    setters         finds the calls by which the script has set up a library
    plugins         finds the modules that it imports only for their effect
    source          reads from a module's source what it may change

For all of those:
    script_pickler  refers to the modules' own objects by name
    owners          finds the module to which an object belongs
    watch           notices that a value has changed
"""
