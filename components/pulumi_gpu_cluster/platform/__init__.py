"""The one place where clouds, vendors and add-ons meet."""
