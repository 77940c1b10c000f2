"""The git commit and branch that the user's working directory is at."""

import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, replace

from trtbench.spec.result import Run


@dataclass(frozen=True)
class Checkout:
    """The place in a git repository's history that a working directory is at."""

    commit: str | None = None  # the full hash
    branch: str | None = None  # None if it is detached

    def stamped(self, runs: Sequence[Run]) -> list[Run]:
        return [replace(run, commit=self.commit, branch=self.branch) for run in runs]


def checkout() -> Checkout:
    """The working directory's checkout, as git or else CI's variables give it.

    CI's checkouts are detached, and its containers may have no git. A job may check out another
    commit, such as its base, and then the variables do not apply.
    """
    git = _of_git()
    ci = _of_ci()
    if not git.branch and git.commit in (None, ci.commit):
        return ci
    return git


def _of_git() -> Checkout:
    command = ["git", "rev-parse", "HEAD", "--symbolic-full-name", "HEAD"]
    try:
        done = subprocess.run(command, capture_output=True, check=True, timeout=5)
        commit, ref = done.stdout.decode(errors="replace").splitlines()
    except (OSError, ValueError, subprocess.SubprocessError):
        return Checkout()
    return Checkout(commit, _branch(ref))


def _of_ci() -> Checkout:
    """What the variables of GitHub Actions or GitLab CI say."""
    if commit := os.getenv("GITHUB_SHA"):
        branch = _branch(os.getenv("GITHUB_REF", "")) or os.getenv("GITHUB_HEAD_REF")
        return Checkout(commit, branch or None)
    if commit := os.getenv("CI_COMMIT_SHA"):
        branch = os.getenv("CI_COMMIT_BRANCH") or os.getenv("CI_MERGE_REQUEST_SOURCE_BRANCH_NAME")
        return Checkout(commit, branch)
    return Checkout()


def _branch(ref: str) -> str | None:
    return ref.removeprefix("refs/heads/") if ref.startswith("refs/heads/") else None
