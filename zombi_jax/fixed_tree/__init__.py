"""What the levels that run on given trees share: pairing with inputs, the simulator, and the result."""
