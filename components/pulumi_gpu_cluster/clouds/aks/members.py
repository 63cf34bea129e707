"""How a team's members sign in to AKS.

Azure assigns roles by object id. Kubernetes knows a group, a guest and a service principal by object id too, but a
person of the cluster's tenant by user principal name (UPN), so such a person is listed under both.
"""

import re
from collections.abc import Iterator

from ...addons.teams.spec import Members
from ...errors import Problem, warn
from ...spec.base import UUID
from ...spec.cluster import ClusterSpec
from ...spec.quoting import shown
from ..members import no_sign_in, outsiders


def _is_object_id(name: str) -> bool:
    return bool(re.fullmatch(UUID, name))


def principal_types(members: Members) -> dict[str, str | None]:
    """Each member's principal type, by object id.

    None leaves the type for Azure to look up, since one of `users` may be a service principal.
    """
    users: dict[str, str | None] = {name.lower(): None for name in members.users if _is_object_id(name)}
    return users | {name.lower(): "Group" for name in members.groups if _is_object_id(name)}


def member_problems(cluster: ClusterSpec, key: str, members: Members) -> Iterator[Problem]:
    if not cluster.aks.entra:
        if not cluster.is_existing:
            yield from no_sign_in(key, members, "without `cluster.aks.entra`")
        return
    groups, users = outsiders(members.groups), outsiders(members.users)
    ids = [name for name in users if _is_object_id(name)]
    upns = [name for name in users if "@" in name]
    for field, names in (("groups", groups), ("users", users)):
        for name in names:
            if _is_object_id(name) and name != name.lower():
                message = "Kubernetes compares object ids as text, and gets them in lower case"
                yield Problem(f"{key}.{field}", message, f"write {name.lower()}")
    for name in groups:
        if not _is_object_id(name):
            fix = "write what `az ad group show --group NAME --query id` prints"
            yield Problem(f"{key}.groups", f"{shown(name)} is not a group's object id", fix)
    for name in users:
        if name not in (*ids, *upns):
            fix = "see `az ad user show --id NAME` or, for a service principal, `az ad sp show --id APP_ID`"
            yield Problem(f"{key}.users", f"{shown(name)} is neither an object id nor a user principal name", fix)
    if len(upns) > len(ids):
        message = "Azure lets a person fetch credentials by object id, and some here have only a user principal name"
        yield warn(f"{key}.users", message, "also list what `az ad user show --id NAME --query id` prints")
    elif ids and not upns:
        message = "Kubernetes knows only guests and service principals by object id, and would refuse anyone else"
        fix = "for a person, also list what `az ad user show --id ID --query userPrincipalName` prints; or use a group"
        yield warn(f"{key}.users", message, fix)
