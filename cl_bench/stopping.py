"""Why a run stopped, in the words of both its record and the command line."""

from cl_bench.errors import TerminatedError, UserError

RESUME_ADVICE = "The same command with resume=true continues."


def stop_reason(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt | TerminatedError):
        return f"{str(error) or 'Interrupted.'} {RESUME_ADVICE}"
    return str(error) if isinstance(error, UserError) else repr(error)
