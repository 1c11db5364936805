"""Which files under a root are worth opening, going by ignore files and names."""
