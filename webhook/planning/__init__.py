"""A model of the scheduler's filters and Berth's, and the planners that use it. It does no I/O."""
