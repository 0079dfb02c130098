"""Views of a run, as text for people or as data for programs."""
