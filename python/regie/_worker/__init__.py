"""Python functions as tools, with nothing but the standard library.

The binary embeds the other files of this folder and runs them as a worker, so they import only each other, and
relatively. The package uses them for the functions of its caller. `main.py` describes the protocol.
"""
