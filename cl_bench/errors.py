"""Failures that the user can mend. The command line prints them without a traceback."""


class UserError(Exception):
    """The message names the cause and, where there is one, the way out."""


class ConfigError(UserError, ValueError):
    """A name or value is wrong, or the chosen parts cannot work together."""


class DataError(UserError):
    """A file is missing, damaged or ambiguous."""


class DivergedError(UserError):
    """Training produced values that are not finite."""


class LostProcessError(UserError):
    """Another process of a run on several devices has ended."""


class TerminatedError(UserError):
    """The process was told to stop."""
