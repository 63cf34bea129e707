"""Monitoring: Prometheus and Grafana, with alerts and a dashboard for the GPUs."""
