"""Turns a call or a command into a task. Start with `calls`.

The modules:
    calls       pickles a call and submits it
    commands    checks a command
    steps       decides which calls share a step, so that their function is sent once
    arguments   pickles a call's arguments
    digests     hashes a call, so that another run of the script can recognize it
    inputs      turns the futures among the arguments into inputs of the task
    puts        sends the value of a `put`, and lets calls refer to it
    deferred    holds a call back until the methods whose futures it takes have ended
    part_store  sends each large piece of a pickle once
    drafts      writes such a piece straight into the cluster's directory
    program     creates the job, with the program that starts its runners
"""
