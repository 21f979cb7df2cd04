"""The names by which a program asks for a backend."""

ALLFOLD = "allfold"
GLOO = "gloo"
REAL_GLOO = "real_gloo"
"""Gloo itself, even where we have replaced it."""

DEVICES = ("cpu", "cuda")
