"""Stand-ins for the commands of PBS, Torque and LSF, which no distribution packages.

`scheduler` is one small model that really runs job scripts. Each dialect puts its product's
commands in front of it, with the refusals, formats and exit codes of OpenPBS 23.06, Torque 6 and
OpenLava 4.0. What only IBM's LSF has follows its manual.
"""
