"""What the package needs of the Pulumi CLI."""

# Not below 3.219, the first release that reads `requiredPulumiVersion` in Pulumi.yaml and so can refuse to run.
MIN_PULUMI = "3.221.0"
