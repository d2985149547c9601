"""Tells the API server's "no" from its "not now", and words it for a job's status."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from gpuyard.kube import ApiError

_POD_NAME = re.compile(r'^(?:pods|Pod) "[^"]*" (?:is )?')
_UNDECODABLE = re.compile(r'^Pod in version "v1" cannot be handled as a Pod: (?:strict decoding error: )?')
_LONGEST = 1000


class Refused(Exception):
    """The API server won't take a job's pods as they are. The text is for the job's owner."""


def passing(error: ApiError) -> bool:
    """Whether the very same request to create something may succeed later."""
    return error.transient or error.status == 401 or (error.status == 409 and error.reason != "AlreadyExists")


def of_a_webhook(error: ApiError) -> bool:
    """Whether an admission webhook failed or said no, while the API server itself is well."""
    return "failed calling webhook" in error.message or "admission webhook" in error.message


def malformed(error: ApiError) -> bool:
    """Whether nothing but an edit of the pod can help."""
    return bool(_UNDECODABLE.match(error.message))


def refusal(error: ApiError) -> str:
    """Without the pod's name, which would make the same error a new message at each attempt."""
    if malformed(error):
        return f"the pod template is malformed: {_UNDECODABLE.sub('', error.message)}"[:_LONGEST]
    return _POD_NAME.sub("its pod is ", error.message)[:_LONGEST]


@contextmanager
def refusals(what: str) -> Iterator[None]:
    """Turn an error that no retry will mend into Refused."""
    try:
        yield
    except ApiError as error:
        if passing(error) or error.reason == "AlreadyExists":
            raise
        raise Refused(f"{what}: {refusal(error)}") from error
