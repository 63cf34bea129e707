"""Rules about a team's members that several clouds share."""

from collections.abc import Iterable, Iterator

from ..addons.teams.spec import Members
from ..errors import Problem, warn


def outsiders(subjects: Iterable[str]) -> list[str]:
    """The subjects that an identity provider must sign in: all but the service accounts."""
    return [name for name in subjects if not name.startswith("system:serviceaccount")]


def no_sign_in(key: str, members: Members, where: str) -> Iterator[Problem]:
    """Warns if a team names groups or users on a cluster that has no identity provider."""
    if outsiders([*members.groups, *members.users]):
        team = key.split(".")[1]
        fix = f"write `members: {{}}`, and hand out what `gpu-cluster kubeconfig --team {team}` issues"
        yield warn(key, f"named groups and users have no way to sign in {where}", fix)
