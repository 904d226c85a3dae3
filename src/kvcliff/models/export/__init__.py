"""Turning a Llama checkpoint into a Core AI LanguageBundle."""

EXPORTER_VERSION = 1  # part of a bundle's recipe: raise it when an export's results could change
