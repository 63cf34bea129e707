"""The software that runs beside the GPU operators, on any cloud.

Each folder without an underscore is one add-on, except `work`, which jobs and services share. The loose modules hold
dynamic providers, whose import paths are in users' states and so cannot move.
"""
