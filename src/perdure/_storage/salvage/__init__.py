"""Read what is left of a damaged SQLite file, page by page, without ever writing to it.

The format is described at https://sqlite.org/fileformat.html. No length or pointer in the file is trusted.
"""

from perdure._storage.salvage.pages import file_problems
from perdure._storage.salvage.schema import Tree
from perdure._storage.salvage.trees import Gap, Row, Salvage

__all__ = ["Gap", "Row", "Salvage", "Tree", "file_problems"]
