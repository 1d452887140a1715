"""One Gillespie step, and what runs it over many replicates. Nothing here knows any biology."""
