from seamline import Agent, Plugin, hookimpl
from seamline.testing import ScriptedModel, call, say

from seamline_glossary import Glossary


def look_up(term, *plugins):
    model = ScriptedModel([call("define", term=term), say("Done.")])
    Agent(model, plugins=plugins).run_sync("What does it mean?")
    return model.requests[1].messages[-1]


def test_every_plugin_gives_its_meaning_in_order():
    class Sewing(Plugin):
        @hookimpl
        def define_term(self, term):
            return "Where two pieces of cloth meet." if term == "seam" else None

    result = look_up(" SEAM ", Glossary(terms={"Seam": "A place for hooks."}), Sewing())
    assert result.text == "A place for hooks.\nWhere two pieces of cloth meet."


def test_the_installed_plugin_says_when_a_term_is_unknown():
    result = look_up("seam", "glossary")
    assert result.is_error
    assert "has no 'seam'" in result.text
