"""The models: a stack file's keys, which are also the components' arguments. Imports no Pulumi."""
