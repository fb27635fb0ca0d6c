"""Readers of order-book files. Each format opens as a `Table`, and tables become `Books`."""

from distrib.market.readers.book_file import BookFile
from distrib.market.readers.formats import read_file
from distrib.market.readers.options import ReadOptions
from distrib.market.readers.rules import read_books
from distrib.market.readers.series import Loaded

__all__ = ["BookFile", "Loaded", "ReadOptions", "read_books", "read_file"]
