"""Read the files of release 0.1, which were a JSON tree of that release's classes.

They hold no conclusions, so that release's size rules, tables and wording are frozen here.
"""
