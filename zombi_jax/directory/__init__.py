"""A directory with a folder for each level, as commands and studies write it.

`loading` opens its levels, `staleness` tells which of them were made from something that has since been
replaced, and `exports` finds the text files that were exported from them.
"""
