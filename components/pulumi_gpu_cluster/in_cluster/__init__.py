"""The programs that run in the cluster: a folder for each, beside the modules that they share.

A program runs from a ConfigMap on a stock Python image, which has that program's folder and the shared modules. So it
imports only those, by relative imports, and the standard library. `addons/_kubernetes/programs.py` deploys it.
"""
