"""A directory of levels, as commands and studies write it: opening them, and telling which are stale."""
