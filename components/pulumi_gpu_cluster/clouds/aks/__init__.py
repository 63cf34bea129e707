"""Azure Kubernetes Service. Nothing outside this package imports pulumi-azure-native."""
