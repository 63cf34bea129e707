"""The parts that jobs and services share: their keys, their pod, their Secrets and their rules."""
