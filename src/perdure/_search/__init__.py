"""Finding passages: by word, by meaning and by pattern."""
