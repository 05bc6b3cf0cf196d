"""Checks of Castiron inside other programs, which take too long for CI. `make check-hosts` runs them."""
