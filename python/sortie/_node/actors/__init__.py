"""Actors, apart from what only the script does with them. Start with `handle`.

A caller, which may be the script, a call or another actor:
    handle      `Actor`, whose methods return futures
    caller      all the calls of one script or task, whose end waits for them
    connection  the calls to one actor, which it sends again after a broken connection
    futures     the future of a method, and the failures that nobody has looked at

The actor:
    lifecycle     makes the object, and saves it or stops
    inbox         takes the callers' messages, and lets each call run exactly once
    methods       runs one call
    actor_caller  makes its own calls to actors, which are saved with it
    deadlocks     finds actors that wait for each other
    shutdown      does for the object what Python does at its exit

Both:
    messages    what the two send each other
"""
