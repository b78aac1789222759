from seamline import Plugin, hookimpl

NICKNAMES = {}  # by tenant, then by user


class Nicknames(Plugin):
    """Erase a user's nickname when the user is erased."""

    @hookimpl(optional=True)
    def erase_user(self, tenant, user):
        if user is None:
            NICKNAMES.pop(tenant, None)
        else:
            NICKNAMES.get(tenant, {}).pop(user, None)
