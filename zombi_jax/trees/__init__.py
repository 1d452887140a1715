"""Node tables, the rate map, and processes that run along branches. It knows no level."""
