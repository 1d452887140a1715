"""What the levels that run along fixed trees share: their inputs, the rate map, and the walk."""
