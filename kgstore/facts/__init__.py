"""Changing, removing, erasing and exporting facts, together with everything that is derived from them."""
