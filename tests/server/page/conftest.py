from tests.support.in_browser import chromium, page, tab

__all__ = ["chromium", "page", "tab"]
