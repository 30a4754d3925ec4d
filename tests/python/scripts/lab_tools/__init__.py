"""A package that does not import its submodule."""
