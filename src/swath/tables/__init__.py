"""This package reads sample sheets and other input files, for any task source that takes one."""
