"""One network of each family that people deploy, with seeded random weights."""
