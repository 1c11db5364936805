"""Where records are kept: one protocol, and a back end for each kind of database."""
