"""Pickles the script's functions and classes, with the variables that they use.

Each travels as a bundle, which _node/script.py explains. Start with `call_pickler`.

    call_pickler    pickles a call, and leaves the script's functions and classes to their bundles
    bundles         keeps each bundle for as long as its variables stay the same
    bundle_pickler  makes the pickle of one bundle
    base_pickler    what those two picklers have in common
    variables       globals and class attributes, and their versions
    names           finds the names that a function's bytecode uses
"""
