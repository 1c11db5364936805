"""The vocabulary that every other layer speaks. It imports nothing above it."""
