"""Writing an answer from passages: by quoting them, or by an LLM whose citations are checked."""
