"""DuckDB files. DuckDB itself reads them, in a child process, so that its crash is only a finding."""
