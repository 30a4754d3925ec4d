"""Turns `Executor.map` into calls. Start with `start`.

The modules:
    start     chooses between the two kinds of map
    fixed     a map whose chunks have a fixed size
    adaptive  a map whose chunks are sized by how long the items take
    items     copies the items of an adaptive map, which are submitted later
    progress  the progress bar
"""
