"""The command line: arguments in, calls to the Python API out."""
