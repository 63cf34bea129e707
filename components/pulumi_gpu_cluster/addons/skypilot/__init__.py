"""All that SkyPilot needs to launch on the pools: an account, its kubeconfig, settings, and a task for each pool."""
