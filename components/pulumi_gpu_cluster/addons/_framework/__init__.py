"""The base classes and shared rules of add-ons."""
