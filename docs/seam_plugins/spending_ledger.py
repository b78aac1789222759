from seamline import Plugin, hookimpl
from seamline_budget import SqliteLedger


class ProjectLedger(Plugin):
    """Keep the ledger in the agent's folder."""

    require = ("budget",)

    @hookimpl
    def spending_ledger(self, agent):
        return SqliteLedger(agent.folder / "ledger.db")
