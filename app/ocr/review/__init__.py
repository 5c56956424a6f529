"""Corrections of readings. The server stores nothing: a client sends a file's state with one edit, and gets it back.

`request` parses it, `edits` applies the edit, `rechecking` repeats the checks, and `sheet` describes the result.
"""
