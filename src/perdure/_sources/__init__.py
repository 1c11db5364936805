"""Files become records, and records become passages. Nothing here touches the store."""
