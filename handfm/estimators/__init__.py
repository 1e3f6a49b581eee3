"""Private: the six estimators and their training. Import them from `handfm`."""
