"""Records become passages, cut where their kind of text has its seams."""
