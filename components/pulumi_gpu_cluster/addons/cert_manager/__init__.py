"""cert-manager, which issues the certificates of AMD's and Intel's webhooks."""
