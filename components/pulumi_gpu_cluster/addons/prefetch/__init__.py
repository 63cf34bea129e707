"""Pulls a pool's large images while its driver builds."""
