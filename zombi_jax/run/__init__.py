"""What every level does with a model: cut its replicates into chunks, run them, and store or resume them."""
