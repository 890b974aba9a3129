"""The rules for times, numbers and missing values, and events as rows and blocks."""
