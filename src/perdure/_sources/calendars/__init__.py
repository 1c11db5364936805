"""Calendar files become one record for each event or series, and such a record gives its occurrences."""
