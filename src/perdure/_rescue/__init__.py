"""Other programs' stores become collections and records, however damaged. Nothing here touches our store."""
