"""Diagram geometry. These modules compute shapes, paths and text positions, which the server renders as SVG."""
