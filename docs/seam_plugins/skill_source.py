from seamline import Plugin, hookimpl
from seamline_skills import Skill


class HouseSkills(Plugin):
    """Offer a skill that is in no folder."""

    require = ("skills",)

    @hookimpl
    def skill_source(self):
        return [Skill("refunds", "Use for refunds.", "Refund at most 50 dollars.")]
