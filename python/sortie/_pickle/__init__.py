"""Pickles calls so that each sees what it would if the script had forked at its submit.

pickler    arguments, and the futures among them
functions  the callable of a call, which is pickled again only after a change
bundles    the script's functions and classes, with their variables
variables  globals and class attributes, and their versions
state      what the script has done to its modules
changes    finds the values that it may have changed there
setters    finds the calls by which it has set something in a library
plugins    finds the libraries that it imports only for their effect
watch      notices that a value has changed
owners     finds the module to which an object belongs
names      finds the names that a function uses
source     reads from a module's source what it may change
repeats    warns of a random generator that many calls get
"""
