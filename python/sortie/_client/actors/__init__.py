"""What only the script does with its actors. _node/actors has the rest. Start with `actors`.

The modules:
    actors    starts an executor's actors, and stops them when it shuts down
    classes   checks an actor's class and options
    caller    pickles the arguments of methods as those of calls are pickled
"""
