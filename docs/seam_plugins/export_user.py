from seamline import Plugin, hookimpl

NICKNAMES = {"acme": {"ann": "Annie"}}  # by tenant, then by user


class Nicknames(Plugin):
    """Add a user's nickname to the export of their data."""

    @hookimpl(optional=True)
    def export_user(self, tenant, user):
        return NICKNAMES.get(tenant, {}).get(user)
