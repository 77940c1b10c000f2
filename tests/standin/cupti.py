"""Hides an installed CUPTI, which needs a real driver."""

raise ImportError(__name__)
