"""Outlines, which say which blocks a report shows, and in what order.

`printed` is for text, Markdown and LaTeX, `screen` ends a sweep, and `page` is for HTML.
"""
