"""Private support for the course: helpers for the lessons, and the autograder for assignments."""
